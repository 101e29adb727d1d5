// Reads and writes C++ values as the values of a tuple.
#pragma once

#include <array>
#include <bit>
#include <charconv>
#include <chrono>
#include <concepts>
#include <cstdint>
#include <limits>
#include <map>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <vector>

#include "../ardea.h"

// Lists the members of a struct that is a tuple, a state, or a field of one.
#define ARDEA_FIELDS(...)                                    \
    static constexpr const char* ardea_names = #__VA_ARGS__; \
    auto ardea_tie() { return std::tie(__VA_ARGS__); }       \
    auto ardea_tie() const { return std::tie(__VA_ARGS__); }

namespace ardea {

// Makes a dead letter of the tuple in hand, and the job goes on.
struct BadRecord : std::runtime_error {
    using runtime_error::runtime_error;
};

// Fails the job at once, with no restart.
struct Fatal : std::runtime_error {
    using runtime_error::runtime_error;
};

using Time = std::chrono::sys_time<std::chrono::microseconds>;
using Bytes = std::vector<std::byte>;

// A number that is kept exactly, as JSON writes it.
struct Decimal {
    std::string digits = "0";
};

// A struct that lists its members in `ARDEA_FIELDS`.
template <class T>
concept Tuple = requires { T::ardea_names; };

// The tuple of a bolt that reads no field, or emits nothing.
struct Nothing {
    ARDEA_FIELDS()
};

namespace detail {

template <class T, template <class...> class Of>
constexpr bool is = false;
template <template <class...> class Of, class... Parts>
constexpr bool is<Of<Parts...>, Of> = true;

template <class T>
concept Text = std::same_as<T, std::string> || std::same_as<T, std::string_view>;

template <class T>
concept Single = std::is_arithmetic_v<T> || Text<T> || std::same_as<T, Time>;

// The name at a position among those that `ARDEA_FIELDS` has listed.
constexpr std::string_view name_at(std::string_view names, std::size_t position) {
    for (; position > 0; --position) {
        names.remove_prefix(names.find(',') + 1);
    }
    names.remove_prefix(names.find_first_not_of(' '));
    return names.substr(0, names.find_first_of(", "));
}

// Calls `visit` with each member of a struct and its position.
void each_field(Tuple auto& tuple, auto visit) {
    [[maybe_unused]] std::size_t position = 0;
    std::apply([&](auto&... field) { (visit(field, position++), ...); }, tuple.ardea_tie());
}

inline ArdeaValue of(ArdeaType kind, std::string_view bytes) {
    return {kind, bytes.size(), bytes.data()};
}

template <Single T>
ArdeaValue single(const T& value) {
    if constexpr (Text<T>) {
        return of(ARDEA_TYPE_TEXT, value);
    } else if constexpr (std::same_as<T, Time>) {
        return {ARDEA_TYPE_TIME, static_cast<std::uint64_t>(value.time_since_epoch().count()),
                nullptr};
    } else if constexpr (std::floating_point<T>) {
        return {ARDEA_TYPE_FLOAT, std::bit_cast<std::uint64_t>(static_cast<double>(value)),
                nullptr};
    } else {
        static_assert(sizeof(T) <= 8, "a whole number has at most 64 bits");
        const ArdeaType sign = std::is_signed_v<T> ? ARDEA_TYPE_SIGNED : ARDEA_TYPE_UNSIGNED;
        return {std::same_as<T, bool> ? ArdeaType{ARDEA_TYPE_BOOLEAN} : sign,
                static_cast<std::uint64_t>(value), nullptr};
    }
}

template <class T>
void write(const T& value, std::vector<ArdeaValue>& row) {
    if constexpr (Single<T>) {
        row.push_back(single(value));
    } else if constexpr (std::same_as<T, Decimal>) {
        row.push_back(of(ARDEA_TYPE_DECIMAL, value.digits));
    } else if constexpr (std::same_as<T, Bytes>) {
        row.push_back(
            {ARDEA_TYPE_BYTES, value.size(), reinterpret_cast<const char*>(value.data())});
    } else if constexpr (is<T, std::optional>) {
        value ? write(*value, row) : row.push_back({ARDEA_TYPE_NULL, 0, nullptr});
    } else if constexpr (is<T, std::vector>) {
        row.push_back({ARDEA_TYPE_LIST, value.size(), nullptr});
        for (const typename T::value_type& each : value) {
            write(each, row);
        }
    } else if constexpr (is<T, std::map>) {
        row.push_back({ARDEA_TYPE_MAP, value.size(), nullptr});
        for (const auto& [key, each] : value) {
            write(key, row);
            write(each, row);
        }
    } else {
        static_assert(Tuple<T>, "this type can't be a field; a struct needs ARDEA_FIELDS");
        row.push_back({ARDEA_TYPE_MAP, std::tuple_size_v<decltype(value.ardea_tie())>, nullptr});
        each_field(value, [&](const auto& field, std::size_t position) {
            row.push_back(of(ARDEA_TYPE_TEXT, name_at(T::ardea_names, position)));
            write(field, row);
        });
    }
}

// Takes values from a row, one after another.
class Reader {
public:
    explicit Reader(const ArdeaValue* row) : next_(row) {}

    // Reads a struct's members in their order, as a tuple has them.
    template <Tuple T>
    void fields(T& tuple) {
        each_field(tuple,
                   [this](auto& field, std::size_t position) { member<T>(field, position); });
    }

    template <class T>
    void read(T& into) {
        if constexpr (is<T, std::optional>) {
            next_->kind == ARDEA_TYPE_NULL ? (++next_, into.reset()) : read(into.emplace());
        } else if constexpr (Text<T>) {
            into = bytes(take(ARDEA_TYPE_TEXT, "text"));
        } else if constexpr (std::same_as<T, bool>) {
            into = take(ARDEA_TYPE_BOOLEAN, "true or false").number != 0;
        } else if constexpr (std::integral<T>) {
            into = whole<T>();
        } else if constexpr (std::floating_point<T>) {
            into = static_cast<T>(real());
        } else if constexpr (std::same_as<T, Decimal>) {
            into.digits = digits();
        } else if constexpr (std::same_as<T, Time>) {
            std::int64_t micros = 0;
            expect(ardea_time_of(next_, &micros), "a time");
            into = Time(Time::duration(micros));
            ++next_;
        } else if constexpr (std::same_as<T, Bytes>) {
            into.assign_range(std::as_bytes(std::span(bytes(take(ARDEA_TYPE_BYTES, "bytes")))));
        } else if constexpr (is<T, std::vector>) {
            into.clear();
            for (auto left = take(ARDEA_TYPE_LIST, "a list").number; left > 0; --left) {
                into.push_back(get<typename T::value_type>());
            }
        } else if constexpr (is<T, std::map>) {
            into.clear();
            for (auto left = take(ARDEA_TYPE_MAP, "a map").number; left > 0; --left) {
                read(into[get<typename T::key_type>()]);
            }
        } else {
            named(into);
        }
    }

    template <class T>
    T get() {
        T value{};
        read(value);
        return value;
    }

    [[nodiscard]] const ArdeaValue* next() const { return next_; }

private:
    const ArdeaValue* next_;

    static std::string_view bytes(const ArdeaValue& value) { return {value.bytes, value.number}; }

    [[noreturn]] [[gnu::cold]] static void refuse(const ArdeaValue& found, const char* wanted) {
        constexpr std::array kinds{"null",    "true or false", "the number ", "the number ",
                                   "a float", "a decimal",     "text",        "bytes",
                                   "a list",  "a map"};
        std::string message =
            std::string("expected ") + wanted + ", but it holds " + kinds.at(found.kind);
        if (found.kind == ARDEA_TYPE_UNSIGNED || found.kind == ARDEA_TYPE_SIGNED) {
            message += Reader(&found).digits();
        }
        throw std::range_error(message);
    }

    void expect(bool holds, const char* wanted) const {
        if (!holds) {
            refuse(*next_, wanted);
        }
    }

    const ArdeaValue& take(ArdeaType kind, const char* wanted) {
        expect(next_->kind == kind, wanted);
        return *next_++;
    }

    template <std::integral T>
    T whole() {
        using Limits = std::numeric_limits<T>;
        const std::uint64_t number = next_->number;
        expect(next_->kind == ARDEA_TYPE_SIGNED
                   ? static_cast<std::int64_t>(number) >= static_cast<std::int64_t>(Limits::min())
                   : next_->kind == ARDEA_TYPE_UNSIGNED &&
                         number <= static_cast<std::uint64_t>(Limits::max()),
               "a whole number that fits its type");
        return static_cast<T>(next_++->number);
    }

    // With `std::format`, a dynamically linked program would need GCC 16's libstdc++ on every host.
    static std::string written(double number, auto... format) {
        std::array<char, 32> text{};
        return {text.data(),
                std::to_chars(text.data(), text.data() + text.size(), number, format...).ptr};
    }

    double real() {
        if (next_->kind == ARDEA_TYPE_FLOAT) {
            return std::bit_cast<double>(next_++->number);
        }
        double number = 0;
        const ArdeaValue& found = *next_;
        const std::string text = digits();
        std::from_chars(text.data(), text.data() + text.size(), number);
        if (found.kind != ARDEA_TYPE_DECIMAL &&
            written(number, std::chars_format::fixed, 0) != text) {
            refuse(found, "a number that a double holds exactly");
        }
        return number;
    }

    std::string digits() {
        switch (next_->kind) {
            case ARDEA_TYPE_UNSIGNED:
                return std::to_string(next_++->number);
            case ARDEA_TYPE_SIGNED:
                return std::to_string(static_cast<std::int64_t>(next_++->number));
            case ARDEA_TYPE_FLOAT:
                return written(real());
            default:
                return std::string(bytes(take(ARDEA_TYPE_DECIMAL, "a number")));
        }
    }

    template <class T, class Field>
    void member(Field& field, std::size_t position) {
        try {
            read(field);
        } catch (const std::range_error& error) {
            const std::string name(name_at(T::ardea_names, position));
            throw std::range_error("can't read the field `" + name + "`: " + error.what());
        }
    }

    // Reads a struct from a map. A member that the map lacks stays as it is.
    template <class T>
    void named(T& into) {
        static_assert(Tuple<T>, "this type can't be a field; a struct needs ARDEA_FIELDS");
        for (auto left = take(ARDEA_TYPE_MAP, "a map").number; left > 0; --left) {
            const auto name = get<std::string_view>();
            const ArdeaValue* const start = next_;
            each_field(into, [&](auto& field, std::size_t position) {
                if (name_at(T::ardea_names, position) == name) {
                    member<T>(field, position);
                }
            });
            for (std::uint64_t unread = next_ == start ? 1 : 0; unread > 0; ++next_, --unread) {
                unread += next_->kind == ARDEA_TYPE_LIST ? next_->number : 0;
                unread += next_->kind == ARDEA_TYPE_MAP ? 2 * next_->number : 0;
            }
        }
    }
};

// Whether a type points into a tuple's bytes, and so can't be kept.
template <class T>
consteval bool borrows() {
    if constexpr (Tuple<T>) {
        return []<class... Parts>(std::type_identity<std::tuple<Parts&...>>) {
            return (borrows<Parts>() || ...);
        }(std::type_identity<decltype(std::declval<T&>().ardea_tie())>{});
    } else if constexpr (is<T, std::map>) {
        return borrows<typename T::key_type>() || borrows<typename T::mapped_type>();
    } else if constexpr (is<T, std::vector> || is<T, std::optional>) {
        return borrows<typename T::value_type>();
    } else {
        return std::same_as<T, std::string_view>;
    }
}

}  // namespace detail
}  // namespace ardea
