import { roundTo } from './numbers.mjs';

function clamp(value, low, high) {
  return Math.min(high, Math.max(low, value));
}

export class Slider {
  constructor({ min = 0, max = 100, step = 1 } = {}) {
    Object.assign(this, { min, max, step, value: min });
  }

  dragTo(fraction) {
    const raw = this.min + fraction * (this.max - this.min);
    this.value = clamp(roundTo(raw, this.step), this.min, this.max);
  }
}
