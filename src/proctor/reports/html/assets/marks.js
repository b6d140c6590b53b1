// The small signs of a variant, a status and a trial.

const STATUSES = { passed: "✓", failed: "✕", error: "!", running: "▸", pending: "·" };

function variantName({ name, colour }) {
  return html("span.variant", {}, html("i", { style: { background: colour } }), name);
}

const badge = (status) => html(`span.badge.${status}`, {}, `${STATUSES[status] ?? ""} ${status}`.trim());
const handoffBadge = (trial) => trial.trigger && html("span.badge.handoff", {}, "handed off");

function mark(trial, href, attributes = {}) {
  const outcome = [trial.status, trial.cause, trial.trigger && "handed off"].filter(Boolean).join(", ");
  const title = `${trial.task}, ${trial.variant.name}, repeat ${trial.repeat}: ${outcome}`;
  const named = { id: `mark-${trial.part}`, href, title, "aria-label": title, ...attributes };
  return html(`a.mark.${trial.status}${trial.trigger ? ".handed" : ""}`, named, STATUSES[trial.status]);
}
