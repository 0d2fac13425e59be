// The page needs no other file, so a copy of it can carry a share link's fragment to someone who cannot reach it.

/** The fragment of the address, or else the one that this copy was saved with. */
export const currentFragment = (): string => location.hash || (document.body.dataset.fragment ?? "");

/** The page as it was built, to open on a fragment. */
export function pageCopy(fragment: string): string {
  const page = document.documentElement.cloneNode(true) as HTMLElement;
  page.querySelector("#app")!.replaceChildren();
  page.querySelector("body")!.dataset.fragment = fragment;
  return `<!doctype html>\n${page.outerHTML}\n`;
}
