/** The commit of every release, oldest first. To add a release, add its line. */
export const RELEASES: ReadonlyArray<string> = [
  "8f705f35b1b3c7ae6bc938c45c46a460ad99205d" // 0.1.0, format 1
]
