// All amounts are in cents until we format them.
export function formatMoney(cents, currency) {
  const formatter = new Intl.NumberFormat('en', { style: 'currency', currency });
  return formatter.format(cents / 100);
}

export function formatRange(low, high, currency) {
  return `${formatMoney(low, currency)} to ${formatMoney(high, currency)}`;
}
