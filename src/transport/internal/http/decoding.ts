/** Undoes a response's `Content-Encoding`, piece by piece, so that a limit on the result can stop it early. */
import type { Transform } from "node:stream"
import * as zlib from "node:zlib"
import type { Fault } from "../channel.ts"

/** Takes the bytes of a body. */
interface ByteSink {
  write(chunk: Buffer): void
  /** With a fault, the body is incomplete. */
  end(fault: Fault | undefined): void
}

export interface Decoder extends ByteSink {
  /** Stops at once. Nothing more is passed on. */
  destroy(): void
}

type MakeStream = (firstByte: number) => Transform

const MAX_CODINGS = 5
const { Z_SYNC_FLUSH, BROTLI_OPERATION_FLUSH, ZSTD_e_flush } = zlib.constants
const chunkSize = 64 * 1024

// With `finishFlush`, a body that lacks its trailer gives what it has. `fetch` reads such a body too.
const gunzip: MakeStream = () => zlib.createGunzip({ chunkSize, finishFlush: Z_SYNC_FLUSH })

/** Some servers leave out the zlib header, whose first byte names compression method 8. */
const inflate: MakeStream = (firstByte) =>
  ((firstByte & 0x0f) === 8 ? zlib.createInflate : zlib.createInflateRaw)({ chunkSize, finishFlush: Z_SYNC_FLUSH })

const unzstd: MakeStream = () => {
  if (!zlib.createZstdDecompress) throw new Error("zstd needs Node 22.15 or later")
  return zlib.createZstdDecompress({ chunkSize, finishFlush: ZSTD_e_flush })
}

const CODINGS: ReadonlyMap<string, MakeStream> = new Map([
  ["gzip", gunzip],
  ["x-gzip", gunzip],
  ["deflate", inflate],
  ["br", () => zlib.createBrotliDecompress({ chunkSize, finishFlush: BROTLI_OPERATION_FLUSH })],
  ["zstd", unzstd]
])

/** Undoes one coding. Its stream is made at the first byte, since an empty body may be labelled as compressed too. */
class Layer implements Decoder {
  private readonly makeStream: MakeStream
  private readonly limit: number
  private readonly next: ByteSink & Partial<Decoder>
  private stream: Transform | undefined
  private isStopped = false

  constructor(makeStream: MakeStream, limit: number, next: ByteSink & Partial<Decoder>) {
    this.makeStream = makeStream
    this.limit = limit
    this.next = next
  }

  write(chunk: Buffer): void {
    const [firstByte] = chunk
    if (this.isStopped || firstByte === undefined) return
    try {
      this.stream ??= this.makeStream(firstByte)
        .on("data", (decoded: Buffer) => this.isStopped || this.next.write(decoded))
        .on("error", (error) => this.failOn(error))
    } catch (error) {
      this.failOn(error as Error)
      return
    }
    // A wire cannot be paused, so the bytes that wait to be decoded need a limit too.
    if (this.stream.writableLength > this.limit + chunkSize) this.finish({ _tag: "Oversized", limit: this.limit })
    else this.stream.write(chunk)
  }

  /** What has arrived is passed on first: a stream that was cut may hold the result, or the id to resume from. */
  end(fault: Fault | undefined): void {
    const { stream } = this
    if (this.isStopped || !stream || stream.readableEnded) this.finish(fault)
    else stream.end().once("end", () => this.finish(fault))
  }

  destroy(): void {
    this.isStopped = true
    this.stream?.destroy()
    this.next.destroy?.()
  }

  private failOn({ message }: Error): void {
    this.finish({ _tag: "Malformed", detail: `it could not be decompressed (${message})` })
  }

  private finish(fault: Fault | undefined): void {
    if (this.isStopped) return
    this.isStopped = true
    this.stream?.destroy()
    this.next.end(fault)
  }
}

const tooManyCodings: MakeStream = () => {
  throw new Error(`it has more than ${MAX_CODINGS} content codings`)
}

/**
 * A decoder in front of `sink`, or nothing if the header names no compression. Other names are passed over, because
 * servers also put `identity`, `none` or a charset there.
 */
export const decoderFor = (contentEncoding: string, limit: number, sink: ByteSink): Decoder | undefined => {
  const codings = contentEncoding.split(",").flatMap((name) => CODINGS.get(name.trim().toLowerCase()) ?? [])
  if (codings.length > MAX_CODINGS) return new Layer(tooManyCodings, limit, sink)
  // The coding that was applied last is named last, and is undone first.
  return codings.reduce<Decoder | undefined>((next, coding) => new Layer(coding, limit, next ?? sink), undefined)
}
