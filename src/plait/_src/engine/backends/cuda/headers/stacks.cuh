// Routines that take one matrix of a stack after another. A crew is the threads that share one: 1, a warp or a block.
#pragma once
#include "fused.cuh"

template <int SIZE>
struct Crew {
    DEVICE static int member() { return threadIdx.x % SIZE; }

    DEVICE static void meet() {
        static_assert(SIZE == 1 || SIZE == BLOCK, "only these can wait for each other");
        if (SIZE == BLOCK) __syncthreads();
    }

    // Deals `count` jobs to the crews of the grid.
    template <class Work>
    DEVICE static void for_each_job(i64 count, Work work) {
        constexpr int CREWS = BLOCK / SIZE;
        for (i64 n = (i64)blockIdx.x * CREWS + threadIdx.x / SIZE; n < count; n += (i64)gridDim.x * CREWS) work(n);
    }

    // Divides the elements of a matrix among the members, and waits for all of them.
    template <class Work>
    DEVICE static void for_each_element(i64 height, i64 width, Work work) {
        if (SIZE == 1) {
            for (i64 i = 0; i < height; ++i)
                for (i64 j = 0; j < width; ++j) work(i, j);
            return;
        }
        for (i64 i = member() / WARP; i < height; i += SIZE / WARP)
            for (i64 j = member() % WARP; j < width; j += WARP) work(i, j);
        meet();
    }
};

DEVICE double not_a_number() { return __longlong_as_double(0x7ff8000000000000LL); }

// A copy in float64, as NumPy's routines make, of a square matrix and of `extra` columns beside it.
template <int SIZE>
struct Factoring {
    using Own = Crew<SIZE>;
    Matrix<double> copy;
    i64 size, columns;
    bool is_singular = false;
    bool is_negative = false;

    template <class T>
    DEVICE Factoring(const Stacks<T>& given, Rows rows, i64 number, i64 extra)
        : copy{(double*)given.scratch + number * given.room, given.height + extra, 1}, size(given.height),
          columns(given.height + extra) {
        const Matrix<T> matrix = matrix_of(given.left, given.groups, rows, number);
        Own::for_each_element(size, size, [&](i64 i, i64 j) { copy(i, j) = matrix(i, j); });
    }

    // Makes the upper triangle, with partial pivoting. What it leaves below the diagonal means nothing.
    DEVICE void eliminate() {
        for (i64 k = 0; k < size; ++k) {
            i64 best = k;
            for (i64 i = k + 1; i < size; ++i)
                if (fabs(copy(i, k)) > fabs(copy(best, k))) best = i;
            const double pivot = copy(best, k);
            const double divisor = pivot == 0 ? 1 : pivot;
            is_singular |= pivot == 0;
            is_negative ^= (best != k) != (pivot < 0);  // A swap of rows changes the sign, as a negative pivot does.
            Own::meet();
            Own::for_each_element(1, columns - k, [&](i64, i64 j) {
                const double upper = copy(k, k + j);
                copy(k, k + j) = copy(best, k + j);
                copy(best, k + j) = upper;
            });
            Own::for_each_element(size - k - 1, 1, [&](i64 i, i64) { copy(k + 1 + i, k) /= divisor; });
            Own::for_each_element(size - k - 1, columns - k - 1, [&](i64 i, i64 j) {
                subtract(k + 1 + i, k + 1 + j, copy(k + 1 + i, k), copy(k, k + 1 + j));
            });
        }
    }

    DEVICE void subtract(i64 i, i64 j, double factor, double other) const { copy(i, j) = fma(-factor, other, copy(i, j)); }
};

template <class T, int SIZE>
DEVICE void solve(const Stacks<T> given, Rows rows) {
    using Own = Crew<SIZE>;
    const i64 size = given.height;
    const i64 width = given.width;
    Own::for_each_job(rows.count() * given.groups, [&](i64 number) {
        const Matrix<T> right = matrix_of(given.right, given.groups, rows, number);
        const Matrix<T> result = matrix_of(given.result, given.groups, rows, number);
        Factoring<SIZE> factoring(given, rows, number, width);
        const Matrix<double> copy = factoring.copy;
        Own::for_each_element(size, width, [&](i64 i, i64 j) { copy(i, size + j) = right(i, j); });
        factoring.eliminate();
        for (i64 k = size - 1; k >= 0; --k) {
            Own::for_each_element(1, width, [&](i64, i64 j) { copy(k, size + j) /= copy(k, k); });
            Own::for_each_element(
                k, width, [&](i64 i, i64 j) { factoring.subtract(i, size + j, copy(i, k), copy(k, size + j)); });
        }
        Own::for_each_element(size, width, [&](i64 i, i64 j) {
            result(i, j) = (T)(factoring.is_singular ? not_a_number() : copy(i, size + j));
        });
    });
}

template <class T, int SIZE>
DEVICE void determinant(const Stacks<T> given, Rows rows) {
    Crew<SIZE>::for_each_job(rows.count() * given.groups, [&](i64 number) {
        Factoring<SIZE> factoring(given, rows, number, 0);
        factoring.eliminate();
        if (Crew<SIZE>::member() != 0) return;
        double logarithm = 0;
        for (i64 k = 0; k < given.height; ++k) logarithm += log(fabs(factoring.copy(k, k)));
        const double sign = factoring.is_singular ? 0 : factoring.is_negative ? -1 : 1;
        const Matrix<T> result = matrix_of(given.result, given.groups, rows, number);
        result(0, 0) = (T)(logarithm == logarithm ? sign : logarithm);
        result(0, 1) = (T)logarithm;
    });
}

template <class T, int SIZE>
DEVICE void cholesky(const Stacks<T> given, Rows rows) {
    using Own = Crew<SIZE>;
    const i64 size = given.height;
    Own::for_each_job(rows.count() * given.groups, [&](i64 number) {
        const Factoring<SIZE> factoring(given, rows, number, 0);
        const Matrix<double> copy = factoring.copy;
        bool is_definite = true;
        // The diagonal keeps the squares until the end.
        for (i64 k = 0; k < size; ++k) {
            is_definite &= copy(k, k) > 0;
            const double root = sqrt(copy(k, k));
            Own::for_each_element(size - k - 1, 1, [&](i64 i, i64) { copy(k + 1 + i, k) /= root; });
            Own::for_each_element(size - k - 1, size - k - 1, [&](i64 i, i64 j) {
                if (j <= i) factoring.subtract(k + 1 + i, k + 1 + j, copy(k + 1 + i, k), copy(k + 1 + j, k));
            });
        }
        const Matrix<T> result = matrix_of(given.result, given.groups, rows, number);
        Own::for_each_element(size, size, [&](i64 i, i64 j) {
            result(i, j) = (T)(!is_definite ? not_a_number() : j < i ? copy(i, j) : j == i ? sqrt(copy(i, j)) : 0);
        });
    });
}

// The order of a line's elements. NaN is larger than any number, and of ties the earlier is ahead.
template <class T, bool ASCENDING>
struct Line {
    const T* values;
    int* leaders;

    DEVICE Line(const Stacks<T>& given, Rows rows, i64 number)
        : values(matrix_of(given.left, given.groups, rows, number).first),
          leaders(matrix_of<T, int>(given.result, given.groups, rows, number).first) {}

    DEVICE static bool is_less(T a, T b) { return a < b || (a == a && b != b); }

    DEVICE bool is_ahead(int j, int other) const {
        const T a = values[ASCENDING ? j : other];
        const T b = values[ASCENDING ? other : j];
        return is_less(a, b) || (!is_less(b, a) && j < other);
    }
};

// A warp finds a line's leaders one after another, each as the best of those behind the one before.
template <class T, bool ASCENDING>
DEVICE void few_leaders(const Stacks<T> given, Rows rows) {
    Crew<WARP>::for_each_job(rows.count() * given.groups, [&](i64 number) {
        const Line<T, ASCENDING> line(given, rows, number);
        const auto better = [&](int j, int other) { return other < 0 || (j >= 0 && line.is_ahead(j, other)) ? j : other; };
        for (int place = 0, previous = -1; place < given.width; ++place) {
            int best = -1;
            for (int j = Crew<WARP>::member(); j < given.depth; j += WARP)
                if (previous < 0 || line.is_ahead(previous, j)) best = better(j, best);
            previous = across<WARP>(best, better);
            if (Crew<WARP>::member() == 0) line.leaders[place] = previous;
        }
    });
}

// Writes the places from `begin` to `end` of the merger of two sorted lists.
template <class Order>
DEVICE void merge(const Order& line, const int* left, i64 lefts, const int* right, i64 rights, int* into, i64 begin, i64 end) {
    // Bisection finds how many of the earlier places the left list fills.
    i64 i = begin > rights ? begin - rights : 0;
    for (i64 most = least(begin, lefts); i < most;) {
        const i64 middle = (i + most) / 2;
        if (line.is_ahead(left[middle], right[begin - 1 - middle])) i = middle + 1;
        else most = middle;
    }
    for (i64 place = begin, j = begin - i; place < end; ++place)
        into[place] = j == rights || (i < lefts && line.is_ahead(left[i], right[j])) ? left[i++] : right[j++];
}

// A block sorts a line's indices by merging. Each merger stops at the number of leaders, so few take linear time.
template <class T, bool ASCENDING>
DEVICE void sorted_leaders(const Stacks<T> given, Rows rows) {
    constexpr i64 PLACES_AT_ONCE = 16;
    const i64 size = given.depth;
    const i64 count = least(given.width, size);
    Crew<BLOCK>::for_each_job(rows.count() * given.groups, [&](i64 number) {
        const Line<T, ASCENDING> line(given, rows, number);
        int* source = (int*)given.scratch + number * given.room;
        int* into = source + size;
        for (i64 j = threadIdx.x; j < size; j += BLOCK) source[j] = (int)j;
        __syncthreads();
        for (i64 run = 1; run < size; run *= 2) {
            const i64 shares = divided_up(least(2 * run, count), PLACES_AT_ONCE);
            for (i64 n = threadIdx.x; n < divided_up(size, 2 * run) * shares; n += BLOCK) {
                const i64 first = n / shares * 2 * run;
                const i64 middle = least(first + run, size);
                const i64 begin = n % shares * PLACES_AT_ONCE;
                const i64 lefts = least(middle - first, count);
                const i64 rights = least(least(run, size - middle), count);
                const i64 end = least(begin + PLACES_AT_ONCE, least(lefts + rights, count));
                if (begin < end) merge(line, source + first, lefts, source + middle, rights, into + first, begin, end);
            }
            __syncthreads();
            int* const merged = into;
            into = source;
            source = merged;
        }
        for (i64 j = threadIdx.x; j < count; j += BLOCK) line.leaders[j] = source[j];
    });
}

// A crew takes a column. Each member has a segment of it, and starts from the totals of the segments before.
template <class T, class Total, bool BACKWARDS, int SIZE>
DEVICE void running_sum(const Stacks<T> given, Rows rows) {
    const i64 length = given.height;
    const i64 segment = divided_up(length, SIZE);
    const i64 begin = least(Crew<SIZE>::member() * segment, length);
    const i64 end = least(begin + segment, length);
    const auto row = [&](i64 done) { return BACKWARDS ? length - 1 - done : done; };
    Crew<SIZE>::for_each_job(rows.count() * given.groups * given.width, [&](i64 job) {
        const i64 number = job / given.width;
        const i64 j = job % given.width;
        const Matrix<T> x = matrix_of(given.left, given.groups, rows, number);
        const Matrix<T> result = matrix_of(given.result, given.groups, rows, number);
        Total total = 0;
        if (SIZE > 1) {
            Total* const totals = (Total*)shared_memory();
            Total own = 0;
            for (i64 done = begin; done < end; ++done) own += x(row(done), j);
            totals[threadIdx.x] = own;
            __syncthreads();
            for (int earlier = 0; earlier < Crew<SIZE>::member(); ++earlier) total += totals[earlier];
            __syncthreads();
        }
        for (i64 done = begin; done < end; ++done) {
            total += x(row(done), j);
            result(row(done), j) = (T)total;
        }
    });
}
