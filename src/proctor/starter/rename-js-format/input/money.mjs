// All amounts are in cents until we format them.
export function format(cents, currency) {
  const formatter = new Intl.NumberFormat('en', { style: 'currency', currency });
  return formatter.format(cents / 100);
}

export function formatRange(low, high, currency) {
  return `${format(low, currency)} to ${format(high, currency)}`;
}
