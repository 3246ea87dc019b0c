// The address's fragment says what is shown: `#/`, `#/controller/NAME`, `#/key/NAME/KEY`, or `#TEXT` for a search.

const path = (...segments) => `#/${segments.map(encodeURIComponent).join("/")}`;

export const overviewPath = path();
export const controllerPath = (controller) => path("controller", controller);
export const keyPath = (controller, key) => path("key", controller, key);
export const searchPath = (text) => `#${encodeURIComponent(text.toWellFormed())}`;

function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

/** `query` is what to ask of state.json. */
export function routeOf(fragment) {
  const [text, view, controller, key] = fragment.slice(1).split("/").map(decoded);
  if (text === "" && view === "controller" && controller !== undefined) return { view, controller, query: "" };
  if (text === "" && view === "key" && key !== undefined) {
    return { view, controller, key, query: `${new URLSearchParams({ key, exact: true, controller })}` };
  }
  const typed = fragment === overviewPath ? "" : decoded(fragment.slice(1));
  if (typed.trim() === "") return { view: "overview", typed, query: "" };
  return { view: "search", typed, query: `${new URLSearchParams({ key: typed })}` };
}
