// The token. It is kept for this tab only, and is never part of a URL.

import { byId } from "./dom.js";

const KEY = "sheaf-token";
const forget = byId("forget", HTMLButtonElement);

/** @type {Promise<void> | null} */
let prompt = null;

/** Sends `lost` when the server turns the token down. The next token may be another person's. */
export const session = new EventTarget();

/** Waits while the page asks for one. */
export async function currentToken() {
  await prompt;
  const token = sessionStorage.getItem(KEY);
  forget.hidden = !token;
  return token;
}

/**
 * Asks for another token, unless that has happened since `refused` was sent.
 * @param {string | null} refused
 * @param {string} why
 */
export function replaceToken(refused, why) {
  if (prompt || refused !== sessionStorage.getItem(KEY)) return;
  sessionStorage.removeItem(KEY);
  prompt = ask(refused ? why : "");
  session.dispatchEvent(new Event("lost"));
}

/** @param {string} refusal */
async function ask(refusal) {
  const [dialog, input] = [byId("sign-in", HTMLDialogElement), byId("token", HTMLInputElement)];
  const complaint = byId("refusal", HTMLElement);
  complaint.textContent = refusal;
  for (;;) {
    dialog.showModal();
    await new Promise((resolve) => dialog.addEventListener("close", resolve, { once: true }));
    const token = bare(input.value);
    input.value = "";
    if (/^[!-~]+$/.test(token)) {
      sessionStorage.setItem(KEY, token);
      break;
    }
    if (token) complaint.textContent = "That is not a token: it has a space or a letter beyond ASCII. Paste it again.";
  }
  prompt = null;
}

/**
 * A token is often copied with the header or the quotes around it.
 * @param {string} pasted
 */
function bare(pasted) {
  const unquoted = (/** @type {string} */ text) => text.trim().replace(/^(["'])(.*)\1$/, "$2");
  return unquoted(unquoted(pasted).replace(/^(authorization:\s*)?bearer\s+/i, ""));
}

forget.addEventListener("click", () => {
  sessionStorage.removeItem(KEY);
  location.reload();
});
