// Bolts and spouts, and the functions through which the engine calls them.
#pragma once

#include <cxxabi.h>

#include <cstdlib>
#include <exception>
#include <functional>
#include <memory>
#include <new>
#include <typeinfo>

#include "values.hpp"

namespace ardea {
namespace detail {

// The engine has ended the call in hand, and knows why.
struct Unwind {};

inline void check(bool is_ok) {
    if (!is_ok) {
        throw Unwind{};
    }
}

// Tells the engine of the exception in hand.
[[gnu::cold]] inline bool report() noexcept {
    try {
        throw;
    } catch (const Unwind&) {
        return false;
    } catch (const BadRecord& error) {
        ardea_raise(ARDEA_BLAME_RECORD, error.what());
    } catch (const Fatal& error) {
        ardea_raise(ARDEA_BLAME_JOB, error.what());
    } catch (const std::exception& error) {
        const std::unique_ptr<char, void (*)(void*)> type(
            abi::__cxa_demangle(typeid(error).name(), nullptr, nullptr, nullptr), std::free);
        ardea_raise(ARDEA_BLAME_CODE, (std::string("threw ") +
                                       (type ? type.get() : "an exception") + ": " + error.what())
                                          .c_str());
    } catch (...) {
        ardea_raise(ARDEA_BLAME_CODE, "threw something that isn't a std::exception");
    }
    return false;
}

// No exception may reach the engine.
bool guard(std::invocable auto work) noexcept {
    try {
        work();
        return true;
    } catch (...) {
        return report();
    }
}

}  // namespace detail

// Calls `visit` with each word of UTF-8 text, as a `std::string_view`.
template <std::invocable<std::string_view> Visit>
void words(std::string_view text, Visit visit) {
    struct Visitor {
        Visit& visit;
        std::exception_ptr error;
    } visitor{visit, nullptr};
    const auto each = [](void* self, const ArdeaValue* found, std::size_t count) noexcept {
        auto& own = *static_cast<Visitor*>(self);
        try {
            for (const ArdeaValue& word : std::span(found, count)) {
                own.visit(std::string_view(word.bytes, word.number));
            }
        } catch (...) {
            own.error = std::current_exception();
        }
        return !own.error;
    };
    const ArdeaValue whole = detail::of(ARDEA_TYPE_TEXT, text);
    if (!ardea_words(&whole, each, &visitor)) {
        visitor.error ? std::rethrow_exception(visitor.error)
                      : throw BadRecord("the text isn't UTF-8");
    }
}

// The engine, during one call of a component that emits `Out`.
template <Tuple Out>
class Context {
public:
    explicit Context(ArdeaContext* context) : context_(context) {}

    // Emits a tuple. It waits while a reader is behind.
    void emit(const Out& tuple) { send(tuple, nullptr); }

    // In a spout, emits a tuple whose id comes back to `ack` or `fail`.
    void emit(const Out& tuple, std::int64_t id) { send(tuple, &id); }

    // The key whose state this call has. Several fields come as a `std::tuple`.
    template <class... Fields>
    [[nodiscard]] auto key() const {
        std::size_t count = 0;
        const ArdeaValue* const row = ardea_key(context_, &count);
        detail::check(row != nullptr);
        detail::Reader reader(row);
        const auto more = [&]() -> detail::Reader& {
            return reader.next() < row + count ? reader : throw Fatal("the key has fewer fields");
        };
        std::tuple<Fields...> fields{more().template get<Fields>()...};
        if constexpr (sizeof...(Fields) == 1) {
            return std::get<0>(std::move(fields));
        } else {
            return fields;
        }
    }

    // Forgets this call's state when the call returns. Its timers stay.
    void clear() { ardea_clear(context_); }

    // Has `timer` called for this key once the watermark, or else the clock, has passed a time.
    void set_timer(Time time, bool by_clock = false) { timer(time, by_clock, true); }
    void cancel_timer(Time time, bool by_clock = false) { timer(time, by_clock, false); }

    // The event time of the tuple or the timer in hand, or `Time::min()` without one.
    [[nodiscard]] Time time() const { return Time(Time::duration(ardea_facts(context_).time)); }
    [[nodiscard]] Time watermark() const {
        return Time(Time::duration(ardea_facts(context_).watermark));
    }
    [[nodiscard]] std::size_t index() const { return ardea_facts(context_).index; }
    [[nodiscard]] std::size_t parallelism() const { return ardea_facts(context_).parallelism; }

    void count(const char* name, std::uint64_t amount = 1) {
        detail::check(ardea_count(context_, name, amount));
    }
    void gauge(const char* name, double value) {
        detail::check(ardea_gauge(context_, name, value));
    }

private:
    ArdeaContext* context_;

    void timer(Time time, bool by_clock, bool is_set) {
        detail::check(ardea_timer(context_, time.time_since_epoch().count(), by_clock, is_set));
    }

    void send(const Out& tuple, const std::int64_t* id) {
        const auto write = [&]<class... Fields>(const Fields&... field) {
            if constexpr ((detail::Single<Fields> && ...)) {
                const std::array<ArdeaValue, sizeof...(field)> row{detail::single(field)...};
                return ardea_emit(context_, row.data(), row.size(), id);
            } else {
                static std::vector<ArdeaValue> row;
                row.clear();
                (detail::write(field, row), ...);
                return ardea_emit(context_, row.data(), row.size(), id);
            }
        };
        detail::check(std::apply(write, tuple.ardea_tie()));
    }
};

// The base of a bolt, which has `execute(const In&, Context&)`, or with a state
// `execute(const In&, State&, Context&)`. It is built anew at each rewind.
template <Tuple Takes, Tuple Emits = Nothing, class Keeps = Nothing>
struct Bolt {
    using In = Takes;
    using Out = Emits;
    using State = Keeps;
    using Context = ardea::Context<Out>;
    static_assert(!detail::borrows<State>(), "a state outlives its tuple; use std::string");

    void open(Context& /*context*/) {}
    // Called before each checkpoint, to emit what the bolt has gathered in itself.
    void flush(Context& /*context*/) {}
    // The rest are called for each state, and a bolt with none leaves that argument out.
    void timer(Time /*time*/, auto&... /*state and context*/) {}
    void tick(auto&... /*state and context*/) {}
    void expired(auto&... /*state and context*/) {}
    void finish(auto&... /*state and context*/) {}
};

// The base of a spout, whose `bool next(Context&)` emits what there is and says whether its input
// has ended.
template <Tuple Emits>
struct Spout {
    using Out = Emits;
    using Context = ardea::Context<Out>;

    void open(Context& /*context*/) {}
    // Called after `open` if the job has counted what an earlier copy emitted.
    void resume(Context& /*context*/) {
        throw Fatal(
            "the spout starts anew in a job that has counted its earlier tuples, and it has no "
            "`resume` to go on from them; add one, or start again with `--fresh`");
    }
    void ack(std::int64_t /*id*/) {}
    // `next` is called soon after, and can emit the tuple again.
    void fail(std::int64_t /*id*/) {
        throw Fatal("a tuple has failed, and the spout has no `fail` to send it again; add one");
    }
};

// A spout or a bolt that has the function which its base asks for.
template <class T>
concept Component =
    (std::derived_from<T, Spout<typename T::Out>> &&
     requires(T spout, T::Context context) {
         { spout.next(context) } -> std::convertible_to<bool>;
     }) ||
    (std::same_as<typename T::State, Nothing> &&
     requires(T bolt, T::In tuple, T::Context context) { bolt.execute(tuple, context); }) ||
    (!std::same_as<typename T::State, Nothing> &&
     requires(T bolt, T::In tuple, T::State state, T::Context context) {
         bolt.execute(tuple, state, context);
     });

namespace detail {

// A state in the engine's eight bytes: itself if it fits, and else a pointer.
template <class State>
struct Slot {
    static constexpr bool is_inline = std::is_trivially_copyable_v<State> && sizeof(State) <= 8;
    using Held = std::conditional_t<is_inline, State, State*>;

    static Held& held(std::uint64_t* slot) { return *std::launder(reinterpret_cast<Held*>(slot)); }

    static State& get(std::uint64_t* slot) {
        if constexpr (is_inline) {
            return held(slot);
        } else {
            return *held(slot);
        }
    }

    static bool load(std::uint64_t* slot, const ArdeaValue* row) noexcept {
        return guard([&] {
            State state = row != nullptr ? Reader(row).get<State>() : State{};
            if constexpr (is_inline) {
                new (slot) Held(state);
            } else {
                new (slot) Held(new State(std::move(state)));
            }
        });
    }

    static const ArdeaValue* save(const std::uint64_t* slot, std::size_t* count) noexcept {
        static std::vector<ArdeaValue> row;
        row.clear();
        *count = guard([&] { write(get(const_cast<std::uint64_t*>(slot)), row); }) ? row.size() : 0;
        return row.data();
    }

    static void release(std::uint64_t* slot) noexcept { delete &get(slot); }
};

template <Component T>
struct Calls {
    using Factory = std::function<T*()>;
    using Context = T::Context;

    static void with_state(std::uint64_t* slot, Context& context, auto call) {
        if constexpr (std::same_as<typename T::State, Nothing>) {
            call(context);
        } else {
            call(Slot<typename T::State>::get(slot), context);
        }
    }

    static bool execute(void* object, const ArdeaValue* row, std::uint64_t* slot,
                        ArdeaContext* engine) noexcept {
        return guard([&] {
            Context context(engine);
            typename T::In tuple{};
            Reader(row).fields(tuple);
            with_state(slot, context,
                       [&](auto&... rest) { static_cast<T*>(object)->execute(tuple, rest...); });
        });
    }

    static void call_bolt(T& bolt, ArdeaEvent event, Time time, std::uint64_t* slot,
                          Context& context) {
        switch (event) {
            case ARDEA_EVENT_OPEN:
                return bolt.open(context);
            case ARDEA_EVENT_FLUSH:
                return bolt.flush(context);
            case ARDEA_EVENT_TIMER:
                return with_state(slot, context, [&](auto&... rest) { bolt.timer(time, rest...); });
            case ARDEA_EVENT_TICK:
                return with_state(slot, context, [&](auto&... rest) { bolt.tick(rest...); });
            case ARDEA_EVENT_EXPIRED:
                return with_state(slot, context, [&](auto&... rest) { bolt.expired(rest...); });
            default:
                return with_state(slot, context, [&](auto&... rest) { bolt.finish(rest...); });
        }
    }

    static void call_spout(T& spout, ArdeaEvent event, std::int64_t& number, Context& context) {
        switch (event) {
            case ARDEA_EVENT_OPEN:
                return spout.open(context);
            case ARDEA_EVENT_RESUME:
                return spout.resume(context);
            case ARDEA_EVENT_ACK:
                return spout.ack(number);
            case ARDEA_EVENT_FAIL:
                return spout.fail(number);
            default:
                number = spout.next(context) ? 1 : 0;
        }
    }

    static constexpr bool is_spout = std::derived_from<T, Spout<typename T::Out>>;

    static bool call(void* object, ArdeaEvent event, std::int64_t* number,
                     [[maybe_unused]] std::uint64_t* slot, ArdeaContext* engine) noexcept {
        return guard([&] {
            Context context(engine);
            if constexpr (is_spout) {
                call_spout(*static_cast<T*>(object), event, *number, context);
            } else {
                call_bolt(*static_cast<T*>(object), event, Time(Time::duration(*number)), slot,
                          context);
            }
        });
    }

    static ArdeaClass describe(Factory* factory) {
        ArdeaClass all{};
        all.emits = T::Out::ardea_names;
        all.factory = factory;
        all.create = [](void* own) noexcept {
            void* object = nullptr;
            guard([&] { object = (*static_cast<Factory*>(own))(); });
            return object;
        };
        all.destroy = [](void* object) noexcept { delete static_cast<T*>(object); };
        all.call = call;
        if constexpr (!is_spout) {
            using Own = Slot<typename T::State>;
            all.takes = T::In::ardea_names;
            all.execute = execute;
            if constexpr (!std::same_as<typename T::State, Nothing>) {
                all.load_state = Own::load;
                all.save_state = Own::save;
            }
            if constexpr (!Own::is_inline) {
                all.free_state = Own::release;
            }
        }
        return all;
    }
};

}  // namespace detail
}  // namespace ardea
