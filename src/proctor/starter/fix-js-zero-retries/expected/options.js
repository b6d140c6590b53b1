const DEFAULTS = { method: 'GET', retries: 3, timeoutMs: 5000 };

function withDefaults(options = {}) {
  return {
    method: (options.method || DEFAULTS.method).toUpperCase(),
    retries: options.retries ?? DEFAULTS.retries,
    timeoutMs: options.timeoutMs || DEFAULTS.timeoutMs,
  };
}

function delays(options) {
  const { retries, timeoutMs } = withDefaults(options);
  return Array.from({ length: retries }, (_, attempt) => Math.min(timeoutMs, 100 * 2 ** attempt));
}

module.exports = { withDefaults, delays };
