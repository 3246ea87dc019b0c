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

/** `query` is what to ask of state.json. Its limit keeps the answer small when there are hundreds of controllers. */
export function routeOf(fragment) {
  const [text, view, controller, key] = fragment.slice(1).split("/").map(decoded);
  const route = (fields, query) => ({ ...fields, query: `${new URLSearchParams(query)}`, isNarrowed: "key" in query });
  if (text === "" && view === "controller" && controller !== undefined) {
    return route({ view, controller }, { controller, limit: 0 });
  }
  if (text === "" && view === "key" && key !== undefined) {
    return route({ view, controller, key }, { key, exact: true, controller, limit: 0 });
  }
  const typed = fragment === overviewPath ? "" : decoded(fragment.slice(1));
  if (typed.trim() === "") return route({ view: "overview", typed }, { limit: 10 });
  return route({ view: "search", typed }, { key: typed, limit: 25 });
}
