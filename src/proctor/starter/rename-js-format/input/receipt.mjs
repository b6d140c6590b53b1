import { format } from './money.mjs';

export function rows(order) {
  return order.items.map((item) => [item.name, format(item.cents, order.currency)]);
}

export function render(order, format) {
  if (format !== 'csv' && format !== 'text') {
    throw new Error(`unknown format: ${format}`);
  }
  const separator = format === 'csv' ? ';' : '  ';
  return rows(order).map((row) => row.join(separator)).join('\n');
}
