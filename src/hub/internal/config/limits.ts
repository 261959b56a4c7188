/** The limits on a config file. `docs/config.md` states each of them. */
export const MIB = 1024 * 1024

export const MAX_CONFIG_BYTES = 16 * MIB

/** For an `envFile`, or the target of a `${file:…}`. */
export const MAX_REFERENCED_BYTES = MIB

/** The characters that variables and files may add to one config, since a short reference can be repeated. */
export const MAX_ADDED_TEXT = 16 * MIB

export const MAX_DEPTH = 100

/** For JSON, whose parsing blocks the process and may be of a user's text, and for YAML with its aliases expanded. */
export const MAX_VALUES = 500_000

/** For the servers of a file, and for each list or object that is read. */
export const MAX_ITEMS = 10_000

/** The YAML parser keeps several objects for each token, so bytes alone do not bound its memory. */
export const MAX_YAML_TOKENS = 1_000_000

export const MAX_YAML_ALIASES = 1000

/** The length of a file's tool rules times that of its server names, since each rule is matched with each name. */
export const MAX_RULE_WORK = 10_000_000
