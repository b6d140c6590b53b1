// Every trial as a mark, by task and variant.

const TASK_FILTERS = new Map([
  ["", ["All tasks", () => true]],
  ["differ", ["Variants differ", (rates) => new Set(rates).size > 1]],
  ["flaky", ["Flaky", (rates) => rates.some((rate) => rate > 0 && rate < 1)]],
  ["failing", ["Any failure", (rates) => rates.some((rate) => rate < 1)]],
  ["unsolved", ["Never solved", (rates) => rates.length > 0 && rates.every((rate) => rate === 0)]],
]);

// Returns a test of a task, by its place, against the filters in the address.
function taskFilter() {
  const { q, show } = state();
  const [, wanted] = TASK_FILTERS.get(show) ?? TASK_FILTERS.get("");
  const rates = (place) => run.variants.map((variant) => variant.taskRates[place]).filter((rate) => rate != null);
  return (place) => contains(run.tasks[place], q) && wanted(rates(place));
}

function taskChoice() {
  const options = [...TASK_FILTERS].map(([value, [text]]) => [value, text]);
  return choice("show", "Which tasks", options);
}

// Opens a task's most telling pair: a pass beside a failure, of two variants if there is such a pair.
function contrast(task, winner, loser) {
  const having = (status, name) =>
    (run.byTask.get(task) ?? []).filter((t) => t.status === status && (!name || t.variant.name === name));
  const [passes, failures] = [having("passed", winner), having("failed", loser)];
  const rivalOf = (failure) => passes.find((pass) => pass.variant !== failure.variant);
  const b = failures.find(rivalOf) ?? failures[0];
  const a = b && (rivalOf(b) ?? passes[0]);
  return a ? trialAddress(a, b) : listAddress({ task });
}

function gridTable(tasks) {
  const rows = tasks.map((task) => {
    const byVariant = Map.groupBy(run.byTask.get(task) ?? [], (trial) => trial.variant);
    const marks = (variant) => (byVariant.get(variant) ?? []).map((t) => mark(t, trialAddress(t), { tabindex: -1 }));
    return [html("a", { href: contrast(task) }, task), ...run.variants.map(marks)];
  });
  const drawn = table(["Task", ...run.variants.map(variantName)], rows, Infinity);
  // One stop for Tab. The arrow keys reach the other marks.
  drawn.querySelector(".mark")?.setAttribute("tabindex", 0);
  return html("div.grid", {}, drawn);
}

function markLegend() {
  const sample = (classes, sign, text) => html("span", {}, html(`span.mark.${classes}`, {}, sign), ` ${text}`);
  const statuses = Object.entries(STATUSES).filter(([status]) => run.counts[status]);
  const handed = run.trials.some((trial) => trial.trigger) && sample("handed", "\u00a0", "handed off");
  const samples = statuses.map(([status, sign]) => sample(status, sign, status));
  return html("span.legend.caption", {}, samples, handed);
}

function grid() {
  const isShown = taskFilter();
  const tasks = run.tasks.filter((_, place) => isShown(place));
  return section(
    "Tasks",
    "Click a mark to open its trial, or a task to see a pass beside a failure.",
    html("div.filters", {}, search(), taskChoice(), markLegend()),
    paged(tasks, "task", gridTable),
  );
}
