// What heat cost over a period, which nodes to open, and which jobs it hit.

import { get } from "./api.js";
import { choose, chosenOf, deviceLink, segments } from "./choices.js";
import { fill, h } from "./dom.js";
import { moment } from "./format.js";
import { empty, sentence } from "./parts.js";
import { reviewCards } from "./reviewed.js";

const SPANS = [[1, "24 h"], [7, "7 d"], [30, "30 d"], [90, "90 d"]];

const links = {
  host: (host) => h("a.name", { href: `#/?${new URLSearchParams({ q: host })}` }, host),
  gpu: deviceLink,
};

export function reviewView() {
  const [heading, controls, body] = [h("header.heading"), h(".toolbar"), h(".stack")];

  async function refresh() {
    const days = chosenOf("days", SPANS, 7);
    fill(controls, segments("Period", SPANS, days, (each) => choose({ days: each })));
    const { review, problem, working } = await get("ui/review", { days });
    const period = review && `From ${moment(review.since_s)} to ${moment(review.until_s)}.${working ? " Bringing it up to date…" : ""}`;
    fill(heading, h("h1", review ? review.cost[0].replace(/\.$/, "") : "Review"), h("p.soft", period || "What heat cost, and what to do about it."));
    if (review) fill(body, reviewCards(review, links));
    else if (problem) fill(body, h(".card", empty("This period has no review", sentence(problem))));
    else fill(body, h(".card", empty("Reading every GPU’s history…", "A large fleet takes minutes.")));
  }
  return { title: "Review", element: h("div", heading, controls, body), refresh };
}
