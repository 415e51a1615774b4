// What the reader has chosen, kept in the URL's fragment so that reload, Back and a link keep it.
// Functions go by their names, because a route that is asked again gives another profile.

const NO_LABEL = Symbol("the sample lacks this key");
const DETAILS = { folded: "folded", python: "Python only", all: "all C frames" };

function defaultView(profile) {
  return {
    measure: profile.measures.at(-1).name,
    labels: new Map(),
    parked: false,
    since: 0,
    until: Infinity,
    detail: profile.detail,
    colorBy: profile.labelKeys.includes("endpoint") ? "endpoint" : "", // or else by function
    search: "",
    own: profile.functions.some((it) => it.origin === "user"),
    invert: false,
    fold: false,
    zoom: "", // digests of the names on the way to the zoomed box
    sort: "Self",
    reversed: false,
    chosen: "", // the name of a function that the reader picked
  };
}

function readAddress(profile) {
  const view = defaultView(profile);
  for (const [key, text] of new URLSearchParams(location.hash.slice(1))) {
    const kind = Object.hasOwn(view, key) && typeof view[key];
    if (key.startsWith("label.")) view.labels.set(key.slice("label.".length), text);
    else if (key === "without") view.labels.set(text, NO_LABEL);
    else if (kind === "boolean") view[key] = text === "1";
    else if (kind === "number" && Number(text) >= 0) view[key] = Number(text);
    else if (kind === "string") view[key] = text;
  }
  const allowed = {
    measure: profile.measures.map((it) => it.name),
    detail: Object.keys(DETAILS),
    colorBy: ["", ...profile.labelKeys],
    sort: ["Self", "Total", "Function"],
    ...(profile.timeline ? {} : { since: [], until: [] }),
  };
  for (const [key, values] of Object.entries(allowed)) {
    if (!values.includes(view[key])) view[key] = defaultView(profile)[key];
  }
  return view;
}

// A step is what Back undoes. Each letter of a search and each move of the cursor is not one.
function writeAddress(profile, view, isStep) {
  const fields = new URLSearchParams();
  for (const [key, usual] of Object.entries(defaultView(profile))) {
    if (key === "labels" || view[key] === usual) continue;
    fields.set(key, typeof usual === "boolean" ? Number(view[key]) : view[key]);
  }
  for (const [key, value] of view.labels) {
    if (value === NO_LABEL) fields.append("without", key);
    else fields.set(`label.${key}`, value);
  }
  if (`${fields}` === location.hash.slice(1)) return;
  try {
    history[isStep ? "pushState" : "replaceState"](null, "", `#${fields}`);
  } catch {
    // A notebook's frame has no address, and a browser may limit the rate.
  }
}

// Short, and good enough to tell the callees of one box apart.
function digest(name) {
  let hash = 0;
  for (const character of name) hash = (hash * 131 + character.codePointAt(0)) % 60466169;
  return hash.toString(36);
}
