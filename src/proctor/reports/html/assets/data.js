// The run's data, in named parts that the file carries or the viewer serves.

const served = "served" in document.documentElement.dataset;
// An optimization that tested nothing has findings, and no run.
const NO_RUN = { counts: {}, variants: [], tasks: [], trials: [], causes: [], checks: [], stages: {} };
const parts = new Map();
let run;

// Returns whether the part has changed.
async function load(name) {
  const known = parts.get(name);
  const carried = document.getElementById(`part-${name}`);
  if (!served || (carried && !known)) {
    if (!known) parts.set(name, { data: carried && JSON.parse(carried.textContent), carried });
    return !known;
  }
  const response = await fetch(name, { headers: known?.tag ? { "If-None-Match": known.tag } : {} }).catch(() => null);
  if (!response) throw new Error("`proctor view` does not answer.");
  if (response.status === 304) return false;
  if (!response.ok) throw new Error(await response.text());
  const text = await response.text();
  // What came with the page has no tag, and drawing a large run a second time is slow.
  const same = text === known?.carried?.textContent;
  parts.set(name, { data: same ? known.data : JSON.parse(text), tag: response.headers.get("ETag") });
  return !same;
}

const part = (name) => parts.get(name)?.data;

const trialId = (task, variant, repeat) => `${encodeURIComponent(task)}/${variant}/${repeat}`;

function readSummary() {
  run = { ...NO_RUN, ...part("summary") };
  run.variants.forEach((variant, place) => (variant.colour = `var(--series-${place % 8})`));
  run.trials = run.trials.map(([number, taskPlace, variantPlace, repeat, status, cause, figures, rare], order) => {
    const [task, variant] = [run.tasks[taskPlace], run.variants[variantPlace]];
    const names = { id: trialId(task, variant.name, repeat), part: `trial-${number}`, order, taskPlace };
    return { ...names, task, variant, repeat, status, cause, figures, ...rare };
  });
  run.byId = new Map(run.trials.map((trial) => [trial.id, trial]));
  run.byTask = Map.groupBy(run.trials, (trial) => trial.task);
}
