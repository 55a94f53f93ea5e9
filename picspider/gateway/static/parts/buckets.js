// Choosing a bucket for someone who has not named one.

// Gives `name`, or for a team the nearest to it that is one of its own buckets.
export function bucketLike(name, team) {
  if (!team) return name;
  const pattern = team.buckets.find((one) => one.includes("*")) ?? team.buckets[0];
  return pattern.replace("*", () => name).replaceAll("*", "");
}
