// The frame around every view, and the loop that keeps a served page up to date.

const VIEWS = { overview: overviewView, trials: trialsView, trial: trialView, tables: tablesView };
const POLL_MILLISECONDS = 2000;
const dialog = keysDialog();
let trouble = null;
let drawnPlace = null;
let drawnEntry;

const viewName = () => (Object.hasOwn(VIEWS, state().view) ? state().view : "overview");

function neededParts() {
  if (viewName() === "trial") return openTrials().map(([, trial]) => trial.part);
  return viewName() === "tables" ? ["tables"] : [];
}

function masthead() {
  const current = viewName() === "trial" ? "trials" : viewName();
  const tabs = Object.entries({ overview: "Overview", trials: "Trials", tables: "Tables" }).map(([view, text]) =>
    html("a", { id: `tab-${view}`, href: elsewhere({ view }), "aria-current": view === current && "page" }, text),
  );
  const dark = state().theme ? state().theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  const tally = Object.keys(STATUSES)
    .filter((status) => run.counts[status])
    .map((status) => {
      const text = `${STATUSES[status]} ${run.counts[status].toLocaleString("en")} ${status}`;
      return html(`a.badge.${status}`, { href: elsewhere({ view: "trials", status }) }, text);
    });
  return html(
    "header.masthead",
    {},
    html(
      "div",
      {},
      html("h1", {}, run.title),
      html("p", {}, run.sizes, tally, served && !trouble && html("span.live", {}, "live")),
    ),
    html(
      "nav",
      { "aria-label": "Views" },
      tabs,
      html(
        "button",
        { id: "theme", onclick: () => adjust({ theme: dark ? "light" : "dark" }) },
        dark ? "Light" : "Dark",
      ),
      html("button", { id: "keys", onclick: () => dialog.showModal() }, "Keys"),
    ),
  );
}

function notes() {
  return [trouble, ...run.notes].filter(Boolean).map((note) => html("p.note", { role: "note" }, note));
}

// Draws the whole page anew, and puts back the folds, scrolling and focus of the one that it replaces.
function draw() {
  const { a, b, at, section, theme } = state();
  const place = JSON.stringify([viewName(), a, b, section]);
  const [stayed, ready] = [place === drawnPlace, neededParts().every((name) => parts.has(name))];
  const folds = stayed ? all("main details").map((one) => [one.id, one.open]) : [];
  const scrolls = stayed ? all("main pre, main .scroll").map((box) => [box.scrollLeft, box.scrollTop]) : [];
  const { id: focused, selectionStart, selectionEnd } = document.activeElement;
  document.documentElement.dataset.theme = theme ?? "";
  document
    .getElementById("page")
    .replaceChildren(
      masthead(),
      html("main", {}, notes(), ready ? VIEWS[viewName()]() : html("p.empty", {}, "Loading…")),
      html("footer", {}, run.about),
    );
  for (const [id, open] of folds) document.getElementById(id)?.toggleAttribute("open", open);
  all("main pre, main .scroll").forEach(
    (box, index) => scrolls[index]?.some(Boolean) && box.scrollTo(...scrolls[index]),
  );
  const again = focused ? document.getElementById(focused) : null;
  again?.focus({ preventScroll: true });
  if (selectionStart != null) again?.setSelectionRange(selectionStart, selectionEnd);
  if (!stayed || (at && at !== drawnEntry)) reveal();
  [drawnPlace, drawnEntry] = [ready ? place : null, at];
}

function reveal() {
  const linked = document.querySelector(".transcript > [aria-current]");
  linked?.closest("details")?.toggleAttribute("open", true);
  if (linked) linked.scrollIntoView();
  else scrollTo(0, 0);
}

// Returns whether there is anything new to draw.
async function fetchParts(names) {
  const before = trouble;
  try {
    const changed = await Promise.all(names.map(load));
    if (changed[names.indexOf("summary")]) readSummary();
    trouble = null;
    return changed.includes(true) || before !== null;
  } catch (error) {
    trouble = `This page is out of date, as the viewer gave no data: ${error.message}`;
    return trouble !== before;
  }
}

async function navigate() {
  await fetchParts(neededParts());
  draw();
}

async function poll() {
  // Drawing would close an open menu, and drop a selection that is about to be copied.
  const busy = document.hidden || getSelection().toString() || document.querySelector("select:hover:focus");
  const started = performance.now();
  if (!busy && (await fetchParts(["summary", ...neededParts()]))) draw();
  // A large run's report takes a while, and watching it must not slow the run.
  setTimeout(poll, Math.max(POLL_MILLISECONDS, 4 * (performance.now() - started)));
}

async function start() {
  await fetchParts(["summary"]);
  document.body.append(dialog);
  addEventListener("hashchange", navigate);
  addEventListener("keydown", onKey);
  await navigate();
  // After the first paint, which looking for news would hold up.
  if (served) requestAnimationFrame(() => setTimeout(poll));
}

start();
