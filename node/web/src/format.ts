// Numbers as the command line writes them, so that the two always agree.
// A no-break space keeps each number with its unit.

/** "290 MB" or "5.2 GB", in decimal units. */
export function bytes(count: number): string {
  if (count < 999_500_000) return `${Math.round(count / 1e6)}\u00a0MB`;
  return `${(count / 1e9).toFixed(1)}\u00a0GB`;
}

/** "0.4 s", "12 s" or "3 min 42 s". */
export function seconds(time: number): string {
  const whole = Math.round(time);
  if (whole < 10) return `${time.toFixed(1)}\u00a0s`;
  if (whole < 60) return `${whole}\u00a0s`;
  if (whole < 3600) return `${Math.floor(whole / 60)}\u00a0min ${whole % 60}\u00a0s`;
  return `${Math.floor(whole / 3600)}\u00a0h ${Math.floor((whole % 3600) / 60)}\u00a0min`;
}

export function count(number: number, noun: string): string {
  return `${number}\u00a0${noun}${number === 1 ? "" : "s"}`;
}

/** The time of day for today, and the date for anything earlier. */
export function moment(date: Date): string {
  const today = date.toDateString() === new Date().toDateString();
  return date.toLocaleString(
    undefined,
    today ? { hour: "numeric", minute: "2-digit" } : { month: "short", day: "numeric" },
  );
}
