// Drawing the view that the address names, and the loop that keeps a served page up to date.

const VIEWS = { overview: overviewView, trials: trialsView, trial: trialView, tables: tablesView };
const POLL_MILLISECONDS = 2000;
// What the page shows now: its `where()`, and the trial that it has open.
let drawn = null;
let hasNews = false;

function neededParts() {
  if (viewName() === "trial") return openTrials().map(([, trial]) => trial.part);
  return viewName() === "tables" ? ["tables"] : [];
}

// Draws the whole page anew, and puts the reader back where they were in it.
function draw() {
  const [before, now] = [drawn, where()];
  const ready = neededParts().every((name) => parts.has(name));
  const stayed = before?.page === now.page;
  const left = before && readPlace();
  if (before && !stayed) places.set(before.address, left);
  const main = html("main", {}, notes(), ready ? VIEWS[viewName()]() : nothing("Loading…"));
  document.getElementById("page").replaceChildren(masthead(), main, html("footer", {}, run.about));
  applyTheme();
  const place = stayed ? left : places.get(now.address);
  if (place) restorePlace(place);
  else scrollTo(0, 0);
  if (before?.trial && viewName() !== "trial") followTrial(before.trial);
  markEntry({ scroll: !stayed });
  drawn = ready ? { ...now, trial: viewName() === "trial" && anchor() } : null;
  hasNews = false;
  showPause(null);
}

// Loads parts, and notes whether there is anything new to draw.
async function fetchParts(names) {
  const before = trouble;
  try {
    for (const name of names) {
      const changed = await load(name);
      if (changed && name === "summary") readSummary();
      hasNews ||= changed;
    }
    trouble = null;
  } catch (error) {
    trouble = `This page is out of date: ${error.message}`;
  }
  hasNews ||= trouble !== before;
}

async function navigate() {
  applyTheme();
  // Drawing a long transcript again, only to move within it, would be slow.
  if (drawn?.address === where().address) return markEntry({ scroll: true });
  await fetchParts(neededParts());
  draw();
}

// Drawing would close an open menu, and drop a selection that is about to be copied.
function reasonToPause() {
  // Inside `:is`, a browser that lacks `:open` ignores it.
  if (document.querySelector("select:is(:open)")) return "while a menu is open";
  return !getSelection().isCollapsed && getSelection().toString().trim() ? "while text is selected" : null;
}

async function poll() {
  const started = performance.now();
  if (!document.hidden) await fetchParts(["summary", ...neededParts()]);
  if (hasNews && reasonToPause()) showPause(reasonToPause());
  else if (hasNews) draw();
  // A large run's report takes a while, and watching it must not slow the run.
  setTimeout(poll, Math.max(POLL_MILLISECONDS, 4 * (performance.now() - started)));
}

async function start() {
  await fetchParts(["summary"]);
  document.body.append(dialog);
  watchPlace();
  addEventListener("hashchange", navigate);
  addEventListener("keydown", onKey);
  await navigate();
  // After the first paint, which looking for news would hold up.
  if (served) requestAnimationFrame(() => setTimeout(poll));
}

start();
