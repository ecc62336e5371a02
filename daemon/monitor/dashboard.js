// @ts-check
/// <reference lib="dom" />
/// <reference lib="dom.iterable" />

// The daemon draws the page. This fetches it again each second, and edits the parts that are marked as live to match.
// Nodes are edited and not replaced, which is what keeps the focus, a selection, the scroll position and a click.

const refreshMs = 1000, askMs = 2000, oldAfterMs = 3000, giveUpMs = 5000;

/** @param {string} id */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
const form = document.forms[0], field = /** @type {HTMLInputElement} */ (form.elements[0]);

/** Names each child by its tag, its id or data-key, and its place among those that share these. @param {Node} parent */
function childrenOf(parent) {
  /** @type {Map<string, number>} */
  const counts = new Map();
  return new Map([...parent.childNodes].map((child) => {
    const kind = child.nodeName + " " + (child instanceof HTMLElement ? child.dataset.key ?? child.id : "");
    counts.set(kind, (counts.get(kind) ?? 0) + 1);
    return [counts.get(kind) + " " + kind, child];
  }));
}

/** Changes only the words that differ. @param {Text} node @param {string} text */
function patchText(node, text) {
  const have = node.data.split(/(\s+)/), want = text.split(/(\s+)/);
  while (have.length > 0 && have.at(-1) === want.at(-1)) have.pop(), want.pop();
  for (let i = 0, at = 0; i < Math.max(have.length, want.length); i++) {
    const was = have[i] ?? "", now = want[i] ?? "";
    if (was !== now) {
      // In this order, a selection that held the old word holds the new one.
      node.insertData(at, now);
      node.deleteData(at + now.length, was.length);
    }
    at += now.length;
  }
}

/** @param {Node} node @param {Node} fresh */
function patch(node, fresh) {
  if (node.isEqualNode(fresh)) return;
  if (node instanceof Text) return patchText(node, fresh.nodeValue ?? "");
  if (node instanceof Element && fresh instanceof Element) {
    // Whether details are open is the reader's choice.
    for (const name of node.getAttributeNames()) if (name !== "open" && !fresh.hasAttribute(name)) node.removeAttribute(name);
    for (const { name, value } of fresh.attributes) if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  const have = childrenOf(node), want = childrenOf(fresh);
  for (const [name, child] of have) if (!want.has(name)) child.remove();
  let place = node.firstChild;
  for (const [name, child] of want) {
    const kept = have.get(name);
    if (kept) patch(kept, child);
    if (kept === place) place = kept.nextSibling;
    else node.insertBefore(kept ?? child, place);
  }
}

/** @type {{control: Element, pointer: number} | undefined} */
let pressed;
addEventListener("pointerdown", (event) => {
  const control = event.target instanceof Element && event.target.closest("a, button, summary");
  pressed = control ? { control, pointer: event.pointerId } : undefined;
});
for (const name of ["pointerup", "pointercancel"]) addEventListener(name, () => pressed = undefined);

/** Runs a change to the page. A control that it moves from under the mouse still gets its click. @param {() => void} edit */
function keepingClick(edit) {
  const top = pressed?.control.getBoundingClientRect().top;
  edit();
  if (pressed?.control.isConnected && pressed.control.getBoundingClientRect().top !== top) pressed.control.setPointerCapture(pressed.pointer);
}

/** Fetches the page and patches these parts. @param {string} url @param {Element[]} parts @param {AbortSignal} signal */
async function update(url, parts, signal) {
  const response = await fetch(url, { signal, cache: "no-store" });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const fresh = parts.flatMap((part) => page.getElementById(part.id) ?? []);
  // A proxy can answer in the daemon's place, as with a login form.
  if (!response.ok || fresh.length < parts.length) throw new Error("that is not the dashboard");
  keepingClick(() => parts.forEach((part, i) => patch(part, fresh[i])));
  return page.title;
}

// askedAt is when the state that is shown was asked for. It is by the wall clock, which runs on while a laptop sleeps.
let askedAt = performance.timeOrigin, failed = false, title = document.title;

function showAge() {
  const state = failed ? "offline" : Math.abs(Date.now() - askedAt) > oldAfterMs ? "late" : "live";
  if (document.body.dataset.state !== state) keepingClick(() => document.body.dataset.state = state);
  const shown = state === "live" ? title : `${byId(state).textContent} · cachecanal`;
  if (document.title !== shown) document.title = shown;
}

// This goes on in a hidden tab, whose title is still in view.
async function keepRefreshing() {
  const began = Date.now();
  try {
    title = await update(".", [...document.querySelectorAll("[data-live]")], AbortSignal.timeout(giveUpMs));
    askedAt = began, failed = false;
  } catch {
    failed = true;
  }
  showAge();
  setTimeout(keepRefreshing, refreshMs);
}

let question = new AbortController();

/** Asks about the key in the page's address, again and again, since the answer changes. */
async function keepAsking() {
  question.abort();
  const { signal } = question = new AbortController(), story = byId("story");
  let first = true;
  do {
    const began = performance.now();
    let pauseMs = askMs;
    try {
      if (first || !document.hidden) await update("./" + location.search, [story], AbortSignal.any([signal, AbortSignal.timeout(giveUpMs)]));
      // Each answer reads the database, so a slow one is asked for less often.
      pauseMs = Math.max(askMs, 4 * Math.min(performance.now() - began, giveUpMs));
    } catch {
      if (!signal.aborted) story.classList.add("unanswered");
    }
    if (first && !signal.aborted) byId("why").scrollIntoView({ block: "nearest" });
    first = false;
    await new Promise((resolve) => setTimeout(resolve, pauseMs));
  } while (!signal.aborted && location.search);
}

function showQuestion() {
  field.value = new URLSearchParams(location.search).get("key") ?? "";
  byId("story").replaceChildren(Object.assign(document.createElement("p"), { textContent: "Asking…" }));
  byId("story").className = "";
  byId("why").scrollIntoView({ block: "nearest" });
  keepAsking();
}

/** @param {Event} event @param {string} search */
function ask(event, search) {
  event.preventDefault();
  if (search !== location.search) history.pushState(null, "", search + "#why");
  showQuestion();
}

form.addEventListener("submit", (event) => ask(event, "?" + new URLSearchParams({ key: field.value })));
byId("audit").addEventListener("click", (event) => {
  const link = event.target instanceof Element && event.target.closest("a");
  if (link && !(event.ctrlKey || event.metaKey || event.shiftKey || event.altKey)) ask(event, link.search);
});
addEventListener("popstate", showQuestion);

// No script runs in a tab that the browser has put to sleep, so the page stops vouching beforehand.
for (const name of ["freeze", "pagehide"]) addEventListener(name, () => (askedAt = 0, showAge()), true);
document.addEventListener("visibilitychange", showAge);
setInterval(showAge, refreshMs / 2);
keepRefreshing();
if (location.search) keepAsking();
