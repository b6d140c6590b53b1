// Building elements. Strings only ever become text nodes or attribute values, so no data can become markup.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  for (const child of children.flat(Infinity)) if (child !== false && child != null) element.append(child);
  return element;
}

// html("a.mark.passed", { href }, "text") makes <a class="mark passed" href=...>text</a>.
function html(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  return fill(document.createElement(tag), { class: classes.join(" ") || null, ...attributes }, children);
}

function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const percent = (share) => `${share * 100}%`;
const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

const caption = (...children) => html("p.caption", {}, children);
const warning = (...children) => html("p.note", {}, children);
const nothing = (text) => html("p.empty", {}, text);

function section(title, about, ...children) {
  return html("section", {}, html("h2", {}, title), about && caption(about), children);
}

// A test's long name should break between its parts, and not in the middle of a word.
const breakable = (name) => name.split(/(?<=[./]|::)/).map((piece) => [piece, html("wbr")]);

// The first `labels` columns hold text, and the rest figures. A long word may break, so that it widens no column.
function table(header, rows, labels = 1) {
  const cell = (tag) => (content, column) => {
    const element = html(column < labels ? tag : `${tag}.figure`, {}, content);
    if (/\S{25}/.test(element.textContent) && !element.querySelector(".mark")) element.classList.add("long");
    return element;
  };
  const head = html("thead", {}, html("tr", {}, header.map(cell("th"))));
  const lines = rows.map((row) => html("tr", {}, row.map(cell("td"))));
  return html("div.scroll", {}, html("table", {}, head, html("tbody", {}, lines)));
}

// The id lets a fold stay as the reader left it when the page is drawn again.
function fold(id, open, title, ...children) {
  return html("details", { id, open }, html("summary", { id: `${id}-title` }, title), children);
}

function terms(pairs) {
  const rows = pairs.map(([name, value]) => [html("dt", {}, name), html("dd", {}, value)]);
  return rows.length > 0 && html("dl", {}, rows);
}
