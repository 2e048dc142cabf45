// Applies the chosen theme. This is no module, so it runs before the page is first painted.
try {
  document.documentElement.dataset.theme = localStorage.getItem("relayer-theme") ?? "";
} catch {
  // A browser may refuse storage to a page in another site's frame, which then has the system's theme.
}
