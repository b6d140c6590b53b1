import { clamp, roundTo } from './numbers.mjs';

export class Slider {
  constructor({ min = 0, max = 100, step = 1 } = {}) {
    Object.assign(this, { min, max, step, value: min });
  }

  dragTo(fraction) {
    const raw = this.min + fraction * (this.max - this.min);
    this.value = clamp(roundTo(raw, this.step), this.min, this.max);
  }
}
