// Pages work without this. It keeps them current, and makes a large graph easy to move around in.
import "./dates.js";
import "./forms.js";
import { graphIn } from "./graph.js";
import { keepCurrent } from "./refresh.js";

const main = document.querySelector("main");
// Before anything has changed the parts that are to be compared with the server's.
keepCurrent(main, (id) => id === "graph" && graph.redrawn());
const graph = graphIn(document.querySelector(".graph-frame"));

// On a narrow screen, a grid opens at its newest run.
const newest = main.querySelector(".grid .column:last-child");
newest?.closest(".scroll").scrollBy(Math.max(0, newest.getBoundingClientRect().right - innerWidth + 32), 0);
