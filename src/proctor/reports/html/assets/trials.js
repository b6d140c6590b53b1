// The list of trials. Its filters stay in the address when a trial is opened, so next and previous follow them.

function filteredTrials() {
  const { q, task, variant, status, cause } = state();
  const fits = (wanted, value) => !wanted || wanted === value;
  return run.trials.filter(
    (t) =>
      contains(t.task, q) &&
      fits(task, t.task) &&
      fits(variant, t.variant.name) &&
      fits(status, t.status) &&
      fits(cause, t.cause),
  );
}

function trialTable(trials) {
  const now = state();
  const rows = trials.map((trial) => [
    html("a.open", { id: `open-${trial.part}`, href: address({ ...now, view: "trial", a: trial.id }) }, trial.task),
    variantName(trial.variant),
    badge(trial.status),
    trial.cause,
    trial.repeat,
    ...trial.figures,
  ]);
  return table(["Task", "Variant", "Status", "Cause", "Repeat", "Score", "Cost", "Time"], rows, 4);
}

function trialsView() {
  const trials = filteredTrials();
  const among = (key, every, values) => choice(key, key, [["", every], ...values.map((value) => [value, value])]);
  const filters = [
    search(),
    state().task && among("task", "All tasks", []),
    among(
      "variant",
      "All variants",
      run.variants.map((variant) => variant.name),
    ),
    among("status", "Any status", Object.keys(STATUSES)),
    among("cause", "Any cause", run.causes),
    html("span.caption", { role: "status" }, count(trials.length, "trial")),
  ];
  return html("section", {}, html("div.filters", {}, filters), paged(trials, "trial", trialTable));
}
