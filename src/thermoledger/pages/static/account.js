// Signing in and out, and what the reader may do.

import { checkAccess, hasToken, isReadOnly, refreshNow, setToken, signOut } from "./api.js";
import { fill, h } from "./dom.js";
import { field, tokenInput } from "./forms.js";

export async function showAccount() {
  await checkAccess();
  fill(document.getElementById("account"),
    isReadOnly() && h("span.badge", { title: "This token can look, and change nothing" }, "Read-only"),
    hasToken() && h("button.quiet", { onclick: signOut }, "Sign out"));
}

export function tokenForm() {
  const onsubmit = (event) => {
    event.preventDefault();
    setToken(new FormData(event.target).get("token").trim());
    event.target.reset();
    refreshNow();
  };
  const problem = h("p.problem", { role: "alert" });
  const element = h(
    "form.card.sign-in",
    { onsubmit },
    h("h1", "This ledger needs its token"),
    h("p.soft", "It is the server’s ", h("code", "THERMOLEDGER_TOKEN"), ", or its read-only token. It is kept until you sign out or this tab closes."),
    field("Token", tokenInput(true)),
    problem,
    h("button.primary", "Open"),
  );
  fill(document.getElementById("account"));
  return { element, refused: () => fill(problem, hasToken() && "The server refused that token.") };
}
