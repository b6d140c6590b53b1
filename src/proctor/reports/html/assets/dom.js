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

function section(title, caption, ...children) {
  return html("section", {}, html("h2", {}, title), caption && html("p.caption", {}, caption), children);
}

// The first `labels` columns hold text, and the rest figures.
function table(header, rows, labels = 1) {
  const cells = (tag, row) => row.map((cell, column) => html(column < labels ? tag : `${tag}.figure`, {}, cell));
  const head = html("thead", {}, html("tr", {}, cells("th", header)));
  const body = html(
    "tbody",
    {},
    rows.map((row) => html("tr", {}, cells("td", row))),
  );
  return html("div.scroll", {}, html("table", {}, head, body));
}

// The id lets a fold stay as the reader left it when a live page is drawn again.
function fold(id, open, title, ...children) {
  return html("details", { id, open }, html("summary", { id: `${id}-title` }, title), children);
}

function terms(pairs) {
  return html(
    "dl",
    {},
    pairs.map(([name, value]) => [html("dt", {}, name), html("dd", {}, value)]),
  );
}
