// Messages of the upload form. A name in braces, such as "{name}", is filled in by message().
const MESSAGES = {
  choose: "Choose a file",
  drop: "or drop it here",
  empty: "{name} is empty",
  tooLarge: "{name} is larger than {limit}",
  wrongType: "We can't read {type} files",
  duplicate: "{name} is already in this folder",
  sending: "Sending {name}",
  paused: "Paused at {percent}%",
  offline: "You're offline",
  retry: "Try again",
  cancel: "Cancel",
  done: "All files have arrived",
};

const UNITS = ["B", "kB", "MB", "GB"];
const KINDS = new Map([
  ["csv", "table"],
  ["jpg", "image"],
  ["pdf", "document"],
  ["png", "image"],
  ["zip", "archive"],
]);

function message(key, values = {}) {
  if (typeof MESSAGES[key] !== "string") {
    throw new Error("unknown message: " + key);
  }
  return MESSAGES[key].replace(/{(\w+)}/g, (_, name) => values[name] ?? "");
}

function size(bytes) {
  const power = Math.min(UNITS.length - 1, Math.floor(Math.log10(bytes || 1) / 3));
  return Math.round(bytes / 1000 ** power) + " " + UNITS[power];
}

function kind(name) {
  // A name with no "." has no known kind.
  return KINDS.get(name.split(".").pop().toLowerCase()) ?? "other";
}

module.exports = { message, size, kind };
