/** The parts of a report's JSON that the page shows, as docs/hangs.md describes them. */

export interface Place {
  filename: string;
  row: number;
  function?: string;
}

export interface Rank {
  rank: number;
  host: string | null;
  pid: number | null;
  stack: Place[];
  error?: string | null;
}

export interface Box {
  ranks: number[];
  label: string;
  role: "suspect" | "waiting" | "other" | "unseen";
  doing: string;
  place: Place | null;
  /** Indices of boxes. */
  waits_for: number[];
}

export interface Cell {
  state: "finished" | "unfinished" | "not started" | "unknown";
  collective: string;
  place: Place | null;
}

export interface Sequence {
  group: string;
  numbers: number[];
  first_difference: number | null;
  columns: { ranks: number[]; label: string; cells: Cell[] }[];
  ranks_left_out: number;
}

export interface Finding {
  rule: string;
  message: string;
  filename: string;
  location: { row: number; column: number };
}

export interface Observation {
  kind: string;
  step: number | null;
  message: string;
  place: Place | null;
  remedy: string;
  finding: Finding | null;
}

export interface Report {
  verdict: string;
  cause: string | null;
  suspects: number[];
  first_rank?: number | null;
  ranks: Rank[];
  findings: Finding[];
  observations: Observation[];
  /** The closing line of `--verify`. */
  verified?: string;
  waits: Box[];
  sequences: Sequence[];
  log?: Place;
  text: string;
}
