// Runs the stories in order. Later ones use the data that earlier ones have left.

await import("./tasks.js");
if (process.env.BROWSER !== "firefox") await import("./faults.js");
