// The list of trials. Its filters stay in the address when a trial is opened, so next and previous follow them.

const MOST_CHOICES = 500;

function filteredTrials() {
  const { task, variant, status, cause, check, stage, trigger } = state();
  const [isShown, checkPlace] = [taskFilter(), run.checks.indexOf(check)];
  const fits = (wanted, value) => !wanted || wanted === value;
  return run.trials.filter(
    (t) =>
      fits(task, t.task) &&
      fits(variant, t.variant.name) &&
      fits(status, t.status) &&
      fits(cause, t.cause) &&
      fits(trigger, t.trigger) &&
      (!check || t.checks?.includes(checkPlace)) &&
      (!stage || t.stages?.includes(stage)) &&
      isShown(t.taskPlace),
  );
}

function trialTable(trials) {
  const rows = trials.map((trial) => [
    html("a.open", { id: `open-${trial.part}`, href: trialAddress(trial) }, trial.task),
    variantName(trial.variant),
    [badge(trial.status), " ", handoffBadge(trial)],
    trial.cause,
    trial.repeat,
    ...trial.figures,
  ]);
  return table(["Task", "Variant", "Status", "Cause", "Repeat", "Score", "Cost", "Time"], rows, 4);
}

// A filter's menu. One with nothing to choose from is left out, unless the address uses it.
function menu(key, every, values, textOf = (value) => value) {
  const options = values.slice(0, MOST_CHOICES).map((value) => [value, textOf(value)]);
  return (options.length > 0 || state()[key]) && choice(key, key, [["", every], ...options]);
}

function trialsView() {
  const trials = filteredTrials();
  const variants = run.variants.map((variant) => variant.name);
  const triggers = new Set(run.trials.map((trial) => trial.trigger).filter(Boolean));
  const filters = [
    search(),
    state().show && taskChoice(),
    menu("task", "All tasks", []),
    menu("variant", "All variants", variants),
    menu("status", "Any status", Object.keys(STATUSES)),
    menu("cause", "Any cause", run.causes),
    menu("check", "Any test or check", run.checks, (name) => `Failed: ${name}`),
    menu("stage", "Handed off or not", Object.keys(run.stages), (stage) => run.stages[stage]),
    menu("trigger", "Any trigger", [...triggers]),
    html("span.caption", { role: "status" }, count(trials.length, "trial")),
  ];
  return html("section", {}, html("div.filters", {}, filters), paged(trials, "trial", trialTable));
}
