// The API's answers, as openapi.yaml describes them. Only tsc reads this file.

type Figure = number | null | undefined;
type State = "starting" | "running" | "paused" | "stopped" | "finished" | "failed";

interface Session { user: string; is_tracker: boolean; expires: Figure }

interface Listed {
  name: string; cluster: string; role: string; environment: string; state: State;
  containers: number; instances: number; rate: number; verdict: string | null;
}

interface Reading {
  time: number; in: number; out: number; set_aside: number; busy: number; blocked: number; cpu: number; memory: number;
  execute_p50: Figure; execute_p99: Figure; latency_p50: Figure; latency_p99: Figure; watermark: Figure; backlog: Figure;
}

interface Finding {
  cause: string; component: string | null; summary: string; evidence: string; advice: string; command: string;
}

interface Component {
  name: string; kind: "source" | "spout" | "bolt" | "sink"; parallelism: number;
  inputs: { from: string; grouping: string; rate: Figure }[];
  in: number; out: number; acked: number; failed: number; late: number; bad: number;
  metrics: Record<string, number>; now: Reading | null;
}

interface Instance {
  component: string; index: number; container: number; pid: Figure; restarts: number;
  busy: Figure; blocked: Figure; rate: Figure; cpu: Figure; memory: Figure;
}

interface Topology {
  name: string; cluster: string; state: State; error: string | null; is_live: boolean; may_operate: boolean;
  time: number; update: string | null;
  verdict: { summary: string; findings: Finding[] };
  components: Component[];
  instances: Instance[];
  containers: { id: number; host: string | null; pid: Figure; restarts: number }[];
  checkpoints: { count: number; latest: { number: number; time: number; seconds: number; bytes: number }[] };
  failures: { number: number; time: Figure; text: string }[];
  gauges: Record<string, number>;
}

/** What each GET under a topology answers. */
interface Parts {
  history: Reading[];
  partitions: { component: string; index: number; container: number; count: number; names: string[] }[];
  configuration: { component: string | null; settings: Record<string, string> }[];
  logs: { log: string; line: string }[];
  "dead-letters": { component: string; kind: "late" | "bad"; reason: string; position: string; record: string }[];
  tuples: { number: number; index: number; stream: string; record: string }[];
}
