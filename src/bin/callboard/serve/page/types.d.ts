// What the page reads of the API's replies. `/openapi.json` describes them in full.

export type Json = any;

export interface Identity {
  name: string;
  role: "operator" | "caller";
}

export interface Usage {
  inputTokens: number;
  outputTokens: number;
  calls: number;
  cost: number;
}

export interface Graph {
  nodes: { nodeId: string; type: string }[];
  edges: { source: string; port: string; target: string }[];
}

export interface Workflow extends Graph {
  workflowId: string;
  description: string | null;
  takesFiles: boolean;
}

export interface FileValue {
  name: string;
  mediaType: string;
  /** In base64. */
  data: string;
}

export interface InputRequest {
  id: string;
  runId: string;
  nodeId: string;
  step?: string;
  topic?: "TOOL_APPROVAL" | "UNKNOWN_OUTCOME";
  kind: "APPROVAL" | "CHOICE" | "TEXT" | "STRUCTURED";
  risk: "LOW" | "MEDIUM" | "HIGH";
  prompt: string;
  options: string[];
  context: Json;
  audience: string[];
  createdAt: string;
  expiresAt: string;
}

export interface Answer {
  decision: string;
  text?: string | null;
  data?: Json;
  arguments?: Record<string, Json>;
}

export interface Outcome {
  status: "OPEN" | "ANSWERED" | "EXPIRED" | "WITHDRAWN";
  answer?: Answer | null;
  responder?: string | null;
}

export interface Question extends InputRequest, Outcome {
  run: { workflowId: string; caller: string | null; message: string } | null;
  refusal: string | null;
}

/** As much of a question as every journal has. */
export type Asked = Outcome &
  Pick<InputRequest, "nodeId" | "step" | "topic" | "prompt" | "createdAt"> &
  Partial<Pick<InputRequest, "kind" | "context">>;

export type RunStatus = "QUEUED" | "RUNNING" | "WAITING" | "PAUSED" | "SUCCESS" | "FAILURE" | "CANCELLED";

export interface Report {
  runId: string;
  workflowId: string;
  status: RunStatus;
  error: string | null;
  results: { nodeId: string; payload: Json }[];
  usage: Usage;
  inputs: InputRequest[];
  unknownCalls: { tool: string; arguments: Json }[];
  nodes?: Record<string, "SUCCESS" | "FAILURE">;
  unchanged?: boolean;
  subAgents?: { path: string; status: string; usage: Usage }[];
}

export interface Run extends Report {
  input: Json;
  caller: string | null;
  tag: string | null;
  startedAt: string;
  endedAt: string | null;
  driven: boolean;
  abridged: boolean;
  retryOf?: string | null;
}

export interface Step {
  key: string;
  nodeId: string;
  kind: "model" | "toolList" | "tool" | "question" | "memory" | "custom" | "failure";
  request: Json;
  output?: Json;
  failure: { kind: string; cause: string; result?: Json } | null;
  sends: number;
  reused?: boolean;
  usage: Usage;
  startedAt: string;
  durationMs: number;
}

export interface Journal extends Run {
  steps: Step[];
  questions: (InputRequest & Outcome)[];
}

export interface RunEvent {
  type: string;
  nodeId?: string;
  messageId?: number;
  text?: string;
}

/** What a run, a node, a step or a question has come to. */
export type State =
  | RunStatus
  | "APPROVED"
  | "ANSWERED"
  | "REJECTED"
  | "EXPIRED"
  | "WITHDRAWN"
  | "UNKNOWN"
  | "CUT_OFF"
  | "NOT_SENT";

/** One thing that a run did: a step with the questions about it, or a question by itself. */
export interface Entry {
  key: string;
  nodeId: string;
  at: string;
  step?: Step;
  questions: Asked[];
  state: State;
}

export interface Schedule {
  workflowId: string;
  cron?: string;
  every?: string;
  timezone: string;
  nextAt: string | null;
  lastRun?: { runId: string; dueAt: string; status: RunStatus; unchanged: boolean } | null;
  skipped: number;
  failuresInARow: number;
}

export interface Period {
  start: string;
  end: string;
  cost: number;
  calls: number;
  tokens: number;
}

export interface Budget {
  workflowId: string;
  nodeId: string;
  agent?: string;
  per: "hour" | "day" | "week" | "month";
  timezone: string;
  by?: string | null;
  maxCost?: number | null;
  maxCalls?: number | null;
  maxTokens?: number | null;
  periods: Period[];
}

/** What a screen is drawn from. `signal` fires when it is left. */
export interface Visit {
  me: Identity;
  id: string;
  query: URLSearchParams;
  signal: AbortSignal;
}
