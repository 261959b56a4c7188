export interface Skipped {
  readonly name: string
  readonly reason: string
}

/**
 * For an entry of `skipped` that the config turns off on purpose, the setting that does so. It is kept beside the entry,
 * whose members are public.
 */
export const turnedOffBy = new WeakMap<Skipped, string>()
