// @ts-check
/// <reference lib="dom" />
/// <reference lib="dom.iterable" />

// The daemon draws the page. This fetches it again each second, and swaps in the parts that are marked as live.

/** @returns {Promise<void>} */
async function refresh() {
  const response = await fetch(".", { signal: AbortSignal.timeout(5000) });
  if (!response.ok) throw new Error(response.statusText);
  const next = new DOMParser().parseFromString(await response.text(), "text/html");
  document.title = next.title;
  const selection = getSelection();
  for (const part of document.querySelectorAll("[data-live]")) {
    const fresh = next.getElementById(part.id);
    const beingCopied = selection?.type === "Range" && selection.containsNode(part, true);
    if (fresh && !beingCopied && !fresh.isEqualNode(part)) part.replaceWith(fresh);
  }
}

/** @returns {Promise<void>} */
async function keepRefreshing() {
  if (!document.hidden) {
    const offline = await refresh().then(() => false, () => true);
    document.body.classList.toggle("offline", offline);
    if (offline) document.title = "No answer · cachecanal";
  }
  setTimeout(keepRefreshing, 1000);
}

setTimeout(keepRefreshing, 1000);
