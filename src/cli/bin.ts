#!/usr/bin/env node
/**
 * The bundle starts in half the time, since it is one file. A store's driver needs the installed `effect` and not the
 * bundle's copy, so with `--store` the modules run as they are.
 */
const usesStore = process.argv.some((argument) => /^--store(=|$)/.test(argument))
await import(usesStore ? "./main.js" : "./bundle.js")
