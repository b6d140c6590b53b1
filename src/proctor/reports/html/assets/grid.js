// Every trial as a mark, by task and variant.

const TASK_FILTERS = new Map([
  ["", ["All tasks", () => true]],
  ["differ", ["Variants differ", (rates) => new Set(rates).size > 1]],
  ["flaky", ["Flaky", (rates) => rates.some((rate) => rate > 0 && rate < 1)]],
  ["failing", ["Any failure", (rates) => rates.some((rate) => rate < 1)]],
  ["unsolved", ["Never solved", (rates) => rates.length > 0 && rates.every((rate) => rate === 0)]],
]);

function mark(trial, href, attributes = {}) {
  const title = `${trial.task}, ${trial.variant.name}, repeat ${trial.repeat}: ${outcome(trial)}`;
  const named = { id: `mark-${trial.part}`, href, title, "aria-label": title, ...attributes };
  return html(`a.mark.${trial.status}`, named, STATUSES[trial.status]);
}

// The most telling pair among a task's trials: one that passed, beside one of another variant that failed.
function contrast(task, winner, loser) {
  const having = (status, name) =>
    (run.byTask.get(task) ?? []).filter((t) => t.status === status && (!name || t.variant.name === name));
  const [[a], failures] = [having("passed", winner), having("failed", loser)];
  const b = failures.find((trial) => trial.variant !== a?.variant) ?? failures[0];
  return elsewhere(a && b ? { view: "trial", a: a.id, b: b.id } : { view: "trials", task });
}

function gridTable(tasks) {
  const theme = state().theme;
  const rows = tasks.map((task) => {
    const byVariant = Map.groupBy(run.byTask.get(task) ?? [], (trial) => trial.variant);
    const marks = (variant) =>
      (byVariant.get(variant) ?? []).map((t) => mark(t, address({ theme, view: "trial", a: t.id }), { tabindex: -1 }));
    return [html("a", { href: contrast(task) }, task), ...run.variants.map(marks)];
  });
  const drawn = table(["Task", ...run.variants.map(variantName)], rows, Infinity);
  // One stop for Tab. The arrow keys reach the other marks.
  drawn.querySelector(".mark")?.setAttribute("tabindex", 0);
  return html("div.grid", {}, drawn);
}

function grid() {
  const { q, show } = state();
  const [, wanted] = TASK_FILTERS.get(show) ?? TASK_FILTERS.get("");
  const rates = (place) => run.variants.map((variant) => variant.taskRates[place]).filter((rate) => rate != null);
  const tasks = run.tasks.filter((task, place) => contains(task, q) && wanted(rates(place)));
  const filter = choice(
    "show",
    "Which tasks",
    [...TASK_FILTERS].map(([value, [text]]) => [value, text]),
  );
  return section(
    "Tasks",
    "A mark opens its trial. A task opens a pass beside a failure, if it has both.",
    html("div.filters", {}, search(), filter),
    paged(tasks, "task", gridTable),
  );
}
