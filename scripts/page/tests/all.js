// The browser tests, in one process so that they share one browser. `scripts/interop page` runs them.

import "./answering.js";
import "./cards.js";
import "./history.js";
import "./starting.js";
import "./attaching.js";
import "./finding.js";
import "./unattended.js";
import "./outages.js";
import "./screens.js";
import { playScenarios } from "./scene.js";

playScenarios();
