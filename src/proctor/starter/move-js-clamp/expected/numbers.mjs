export function roundTo(value, step) {
  return Math.round(value / step) * step;
}

export function clamp(value, low, high) {
  return Math.min(high, Math.max(low, value));
}
