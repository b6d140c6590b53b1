// What stands around every view: the run's name and state, the tabs, and the notes.

const TABS = { overview: "Overview", trials: "Trials", tables: "Tables" };
const MOST_NOTES = 5;
const dialog = keysDialog();
// Why the viewer gave no data, if it did not.
let trouble = null;

const isDark = () => (theme ? theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches);

function applyTheme() {
  theme ??= state().theme;
  if (state().theme !== theme) replaceAddress({ theme });
  document.documentElement.dataset.theme = theme ?? "";
  document.getElementById("theme")?.replaceChildren(isDark() ? "Light" : "Dark");
}

function toggleTheme() {
  theme = isDark() ? "light" : "dark";
  applyTheme();
}

function tally() {
  const statuses = Object.keys(STATUSES).filter((status) => run.counts[status]);
  return statuses.map((status) => {
    const text = `${STATUSES[status]} ${run.counts[status].toLocaleString("en")} ${status}`;
    return html(`a.badge.${status}`, { href: listAddress({ status }) }, text);
  });
}

function spending() {
  const soFar = run.progress?.state === "running" && run.spent.includes("$") ? " so far" : "";
  const simulated = run.variants.every((variant) => variant.simulated) ? " (simulated)" : "";
  return run.spent && html("span.spent", {}, run.spent, soFar, simulated);
}

function masthead() {
  const current = viewName() === "trial" ? "trials" : viewName();
  const tabs = Object.entries(run.trials.length ? TABS : {}).map(([view, text]) =>
    html("a", { id: `tab-${view}`, href: elsewhere({ view }), "aria-current": view === current && "page" }, text),
  );
  const progress = trouble ? "out of date" : run.progress?.state;
  const sign = progress && html("span", { id: "progress", "data-state": progress }, progress);
  const buttons = [
    html("button", { id: "theme", onclick: toggleTheme }),
    html("button", { id: "keys", onclick: () => dialog.showModal() }, "Keys"),
  ];
  const figures = [sign, run.sizes && html("span", {}, run.sizes), tally(), spending()];
  // The counts of an optimization's page are those of its test alone.
  const heading = html("div", {}, html("h1", {}, run.title), !run.findings && html("p", {}, figures));
  return html("header.masthead", {}, heading, html("nav", { "aria-label": "Views" }, tabs, buttons));
}

// Many notes would push every view out of sight, so the later ones are folded.
function notes() {
  const { advice, command } = run.progress ?? {};
  const resume = command && [advice, " ", html("code", { id: "resume" }, command)];
  const drawn = [trouble, resume, ...run.notes].filter(Boolean).map((note) => html("p.note", { role: "note" }, note));
  const rest = drawn.length > MOST_NOTES ? drawn.splice(MOST_NOTES - 1) : [];
  return [drawn, rest.length > 0 && fold("more-notes", false, `${rest.length} more notes`, rest)];
}

// It changes nothing else on the page, since that is what the pause is for.
function showPause(reason) {
  document.getElementById("paused")?.remove();
  if (reason) document.body.append(html("p.note", { id: "paused", role: "status" }, `Updates are paused ${reason}.`));
}
