// What the reader is doing with the page, so that a refresh leaves that alone.

/** A pointer that rests for this long has been left there, and holds nothing. */
const AIM_MS = 30_000;

const main = document.querySelector("main");
let aim = null;
let pinned = [];

/** The section under the pointer. Its rows stay where they are. */
export const aimedSection = () => (aim?.section.isConnected && Date.now() < aim.until ? aim.section : null);

/** The row that has the keyboard's focus. A click does not count. */
export const focusedRow = () => main.querySelector(":focus-visible")?.closest("li");

export function isSelecting() {
  const selection = getSelection();
  return !selection.isCollapsed && selection.containsNode(main, true);
}

function unpin() {
  for (const element of pinned) element.removeAttribute("style");
  pinned = [];
}

export function dropAim() {
  aim = null;
  unpin();
}

/** Fixes the heights of the rows under the pointer and of all above them. What grows meanwhile scrolls. */
export function pinLayout() {
  const section = aimedSection();
  if (!section) return unpin();
  const above = [...main.children].slice(0, [...main.children].indexOf(section));
  const elements = [document.querySelector("header"), ...above, ...section.querySelectorAll("li")];
  const heights = elements.map((element) => `${element.getBoundingClientRect().height}px`);
  elements.forEach((element, position) => {
    Object.assign(element.style, { height: heights[position], overflowY: "auto" });
  });
  pinned = elements;
}

function takeAim(event) {
  const section = event.target.closest?.("section");
  if (section !== aim?.section) dropAim();
  if (section) aim = { section, until: Date.now() + AIM_MS };
}

for (const kind of ["pointermove", "pointerdown", "wheel"]) addEventListener(kind, takeAim, { passive: true });
document.documentElement.addEventListener("pointerleave", (event) => {
  // A finger leaves after every touch, while its owner goes on reading.
  if (event.pointerType === "mouse") dropAim();
});
