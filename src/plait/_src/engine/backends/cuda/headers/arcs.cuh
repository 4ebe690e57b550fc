// Sums over a weighted graph's arcs. A thread takes one element of one row's result. No index is trusted.
#pragma once
#include "fused.cuh"

enum End { SOURCE, TARGET, LABEL };

template <class T>
DEVICE T minus_infinity() { return (T)-__longlong_as_double(0x7ff0000000000000LL); }

// What to subtract from terms. Where all of them are -inf, any finite number leaves them so.
template <class T>
DEVICE T finite_shift(T logarithm) { return logarithm == minus_infinity<T>() ? 0 : logarithm; }

// The arcs whose end ORDER is at one place, as one row sees them.
template <class T, int ORDER>
struct ArcsOfPlace {
    const Arcs<T>& given;
    i64 row, place, begin, end;

    DEVICE static i64 size_of(const Arcs<T>& given, int end) { return end == LABEL ? given.labels : given.states; }

    DEVICE ArcsOfPlace(const Arcs<T>& given, Rows rows, i64 job)
        : given(given), row(rows.begin + job / size_of(given, ORDER)), place(job % size_of(given, ORDER)) {
        const int* const stops = given.stops + ORDER * (given.states + given.labels);
        begin = place ? least((i64)(unsigned)stops[place - 1], given.count) : 0;
        end = least((i64)(unsigned)stops[place], given.count);
    }

    DEVICE T at_end(const MatrixPlace<T>& vectors, int end, i64 arc) const {
        const i64 index = (unsigned)given.ends[(3 * ORDER + end) * given.count + arc];
        return matrix_at(vectors, row).first[least(index, size_of(given, end) - 1)];
    }

    DEVICE T term(i64 arc) const {
        const T weight = given.weights[ORDER * given.count + arc];
        return weight + at_end(given.source_logarithms, SOURCE, arc) + at_end(given.label_logarithms, LABEL, arc);
    }

    DEVICE void write(T value) const { matrix_at(given.result, row).first[place] = value; }
};

template <class T>
DEVICE void log_sum_over_arcs(const Arcs<T> given, Rows rows) {
    for_each(rows.count() * given.states, [&](i64 job) {
        const ArcsOfPlace<T, TARGET> arcs(given, rows, job);
        T largest = minus_infinity<T>();
        T total = 0;
        for (i64 arc = arcs.begin; arc < arcs.end; ++arc)
            if (arcs.term(arc) > largest) largest = arcs.term(arc);
        const T shift = finite_shift(largest);
        for (i64 arc = arcs.begin; arc < arcs.end; ++arc) total += exp(arcs.term(arc) - shift);
        arcs.write(shift + log(total));
    });
}

template <class T, int INTO>
DEVICE void sum_of_shares(const Arcs<T> given, Rows rows) {
    for_each(rows.count() * ArcsOfPlace<T, INTO>::size_of(given, INTO), [&](i64 job) {
        const ArcsOfPlace<T, INTO> arcs(given, rows, job);
        T total = 0;
        for (i64 arc = arcs.begin; arc < arcs.end; ++arc) {
            T share = exp(arcs.term(arc) - finite_shift(arcs.at_end(given.totals, TARGET, arc)));
            if (given.source_factors.memory) share *= arcs.at_end(given.source_factors, SOURCE, arc);
            if (given.target_factors.memory) share *= arcs.at_end(given.target_factors, TARGET, arc);
            if (given.label_factors.memory) share *= arcs.at_end(given.label_factors, LABEL, arc);
            if (given.arc_factors) share *= given.arc_factors[INTO * given.count + arc];
            total += share;
        }
        arcs.write(total);
    });
}
