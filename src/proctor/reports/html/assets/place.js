// The reader's place: scrolling, focus and open folds. It survives a new drawing, and a visit to another view.

const BOXES = "main pre, main .scroll, main .said";
const places = new Map();
// Asking every box how far it has scrolled would make the browser lay out every closed fold.
const scrolled = new WeakSet();

// `page` stays the same while filters change. `address` leaves out only what needs no new drawing.
function where() {
  const { theme: _theme, at: _at, ...rest } = state();
  return {
    page: JSON.stringify([viewName(), rest.a, rest.b, rest.section]),
    address: JSON.stringify(Object.entries({ ...rest, view: viewName() }).sort()),
  };
}

function readPlace() {
  const focused = document.activeElement;
  const scrollOf = (box, index) => (scrolled.has(box) ? [[index, box.scrollLeft, box.scrollTop]] : []);
  return {
    top: scrollY,
    folds: all("main details").map((one) => [one.id, one.open]),
    boxes: all(BOXES).flatMap(scrollOf),
    focus: { id: focused.id, link: all("#page a").indexOf(focused) },
    caret: focused.selectionStart == null ? null : [focused.selectionStart, focused.selectionEnd],
  };
}

function restorePlace({ top, folds, boxes, focus, caret }) {
  for (const [id, open] of folds) document.getElementById(id)?.toggleAttribute("open", open);
  const present = all(BOXES);
  for (const [index, left, down] of boxes) {
    present[index]?.scrollTo(left, down);
    if (present[index]) scrolled.add(present[index]);
  }
  const focused = focus.id ? document.getElementById(focus.id) : all("#page a")[focus.link];
  focused?.focus({ preventScroll: true });
  if (caret) focused?.setSelectionRange(...caret);
  scrollTo(0, top);
}

// A reader who stepped on from one trial to others comes back to the row or the mark of the last.
function followTrial(trial) {
  const [, kind] = document.activeElement.id.match(/^(open|mark)-trial-/) ?? [];
  const link = kind && document.getElementById(`${kind}-${trial.part}`);
  link?.focus({ preventScroll: true });
  link?.scrollIntoView({ block: "nearest" });
}

// Outlines the entry of a transcript that the address names.
function markEntry({ scroll }) {
  document.querySelector(".transcript > [aria-current]")?.removeAttribute("aria-current");
  const entry = state().at ? document.getElementById(state().at) : null;
  if (!entry?.matches(".transcript > li")) return;
  entry.setAttribute("aria-current", "true");
  if (!scroll) return;
  entry.closest("details")?.toggleAttribute("open", true);
  entry.scrollIntoView();
}

function watchPlace() {
  history.scrollRestoration = "manual";
  addEventListener("scroll", (event) => scrolled.add(event.target), { capture: true, passive: true });
}
