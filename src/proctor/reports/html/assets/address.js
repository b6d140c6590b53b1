// What is shown lives in the address after #, so every state has a link.

let parsed = {};

function state() {
  const { hash } = location;
  if (hash !== parsed.hash) parsed = { hash, state: Object.fromEntries(new URLSearchParams(hash.slice(1))) };
  return parsed.state;
}

// It outlives the address, since an earlier entry of the browser's history may hold another theme.
let theme = state().theme;

const viewName = () => (Object.hasOwn(VIEWS, state().view) ? state().view : "overview");

function address(wanted) {
  const given = Object.entries(wanted).filter(([, value]) => value != null && value !== "");
  return `#${new URLSearchParams(given)}`.replaceAll("%2F", "/");
}

const amended = (changes) => address({ ...state(), ...changes });
const elsewhere = (wanted) => address({ theme, ...wanted });
const replaceAddress = (changes) => history.replaceState(null, "", amended(changes));
const listAddress = (filters) => elsewhere({ view: "trials", ...filters });

// It keeps the present view's filters, and its name, so that the reader can go back to it.
function trialAddress(a, b) {
  return amended({ view: "trial", from: viewName() === "trials" ? null : viewName(), a: a.id, b: b?.id });
}

// For filters and the like, which should not fill the browser's history.
function adjust(changes) {
  replaceAddress(changes);
  draw();
}
