/* Ardea's C interface. `cargo xtask header` generates it from `sdk/cpp/src`. */

#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// What follows from an error.
enum ArdeaBlame
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : uint8_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
  // The instance restarts.
  ARDEA_BLAME_CODE,
  // The tuple becomes a dead letter.
  ARDEA_BLAME_RECORD,
  // The job fails at once.
  ARDEA_BLAME_JOB,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum ArdeaBlame ArdeaBlame;
#else
typedef uint8_t ArdeaBlame;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// What a value is.
enum ArdeaType
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : uint8_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
  ARDEA_TYPE_NULL,
  // `number` is 0 or 1.
  ARDEA_TYPE_BOOLEAN,
  ARDEA_TYPE_UNSIGNED,
  // `number` is an `int64_t`. One that is read is below zero.
  ARDEA_TYPE_SIGNED,
  // `number` is a `double`'s bits.
  ARDEA_TYPE_FLOAT,
  // An exact number, as JSON writes it.
  ARDEA_TYPE_DECIMAL,
  // In UTF-8.
  ARDEA_TYPE_TEXT,
  ARDEA_TYPE_BYTES,
  // `number` values follow.
  ARDEA_TYPE_LIST,
  // `number` keys follow, each before its value.
  ARDEA_TYPE_MAP,
  // `number` is microseconds since 1970. It travels as text, and is read with `ardea_time_of`.
  ARDEA_TYPE_TIME,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum ArdeaType ArdeaType;
#else
typedef uint8_t ArdeaType;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// Why a class's `call` is called, and what its number is.
enum ArdeaEvent
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : uint8_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
  ARDEA_EVENT_OPEN,
  ARDEA_EVENT_TICK,
  // With the timer's time.
  ARDEA_EVENT_TIMER,
  ARDEA_EVENT_EXPIRED,
  // Before each checkpoint.
  ARDEA_EVENT_FLUSH,
  ARDEA_EVENT_FINISH,
  // A spout sets the number to 1 once it has nothing more, ever.
  ARDEA_EVENT_NEXT,
  // With the tuple's id.
  ARDEA_EVENT_ACK,
  // With the tuple's id.
  ARDEA_EVENT_FAIL,
  // After `Open`, if the job has counted what an earlier copy of a spout emitted.
  ARDEA_EVENT_RESUME,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum ArdeaEvent ArdeaEvent;
#else
typedef uint8_t ArdeaEvent;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// The engine, for the length of one call.
typedef struct ArdeaContext ArdeaContext;

// A topology while it is built.
typedef struct ArdeaTopology ArdeaTopology;

// For a decimal, text or bytes, `number` is the length of `bytes`.
typedef struct ArdeaValue {
  ArdeaType kind;
  uint64_t number;
  const char *bytes;
} ArdeaValue;

// Where an instance stands. Times are microseconds since 1970, or `INT64_MIN` for none.
typedef struct ArdeaFacts {
  size_t index;
  size_t parallelism;
  int64_t time;
  int64_t watermark;
} ArdeaFacts;

// A bolt or a spout. A function that returns false has called `ardea_raise`, or has seen another return false.
typedef struct ArdeaClass {
  // The fields that it takes and those that it emits, between commas.
  const char *takes;
  const char *emits;
  // What `create` is given.
  void *factory;
  // Returns an object, or null after `ardea_raise`.
  void *(*create)(void *factory);
  void (*destroy)(void *object);
  // Null for a spout. `state` is null without one.
  bool (*execute)(void *object,
                  const struct ArdeaValue *values,
                  uint64_t *state,
                  struct ArdeaContext *context);
  // `context` is null for `Ack` and `Fail`.
  bool (*call)(void *object,
               ArdeaEvent event,
               int64_t *number,
               uint64_t *state,
               struct ArdeaContext *context);
  // Null without state. A state is eight bytes that the engine may move: a small value, or a pointer.
  // It is read from `values`, or is new if that is null.
  bool (*load_state)(uint64_t *state, const struct ArdeaValue *values);
  // Returns the state as one value, which stays valid until the next call, and its length in all.
  const struct ArdeaValue *(*save_state)(const uint64_t *state, size_t *len);
  // Null if there is nothing to free.
  void (*free_state)(uint64_t *state);
} ArdeaClass;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Says why the class is about to return false.
void ardea_raise(ArdeaBlame blame, const char *message);

// Emits a tuple, which is `len` values in all. With an `id`, a spout hears what became of it.
bool ardea_emit(struct ArdeaContext *context,
                const struct ArdeaValue *values,
                size_t len,
                const int64_t *id);

// The fields of the key whose state this call has, until it returns. Without one it is null, and counts as false.
const struct ArdeaValue *ardea_key(struct ArdeaContext *context,
                                   size_t *len);

// Forgets this call's state when the call returns.
void ardea_clear(struct ArdeaContext *context);

// Sets or cancels a timer for this call's key, in event time or by the clock.
bool ardea_timer(struct ArdeaContext *context, int64_t micros, bool by_clock, bool is_set);

// Where the instance stands now.
struct ArdeaFacts ardea_facts(struct ArdeaContext *context);

// Adds to a counter.
bool ardea_count(struct ArdeaContext *context, const char *name, uint64_t amount);

// Sets a gauge.
bool ardea_gauge(struct ArdeaContext *context, const char *name, double value);

// An empty topology, which `ardea_run` takes.
struct ArdeaTopology *ardea_topology(void);

// Gives a value to the key that `keys` lead to, as in YAML. A second value there makes a list.
void ardea_set(struct ArdeaTopology *topology,
               const char *const *keys,
               size_t len,
               const char *value,
               const char *file,
               uint32_t line);

// The value that `--set` or another topology's `arguments` give this name, or null.
const char *ardea_setting(struct ArdeaTopology *topology, const char *name);

// Offers a class under a name, which a component with `use: cpp` gives as its `class`.
void ardea_offer(struct ArdeaTopology *topology, const char *name, const struct ArdeaClass *class_);

// Does what `ardea` has started the program for, or else becomes `ardea run` of it. It never returns.
void ardea_run(struct ArdeaTopology *topology) __attribute__((noreturn));

// Reads a value as a time, in microseconds since 1970, and says whether it is one.
bool ardea_time_of(const struct ArdeaValue *value, int64_t *micros);

// Gives `visit` the words of some text, several at a time, until it returns false. This returns false
// then, or if the text isn't UTF-8.
bool ardea_words(const struct ArdeaValue *text,
                 bool (*visit)(void *visitor, const struct ArdeaValue *words, size_t len),
                 void *visitor);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus
