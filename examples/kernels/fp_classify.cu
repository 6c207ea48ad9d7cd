// One record, which the host reads as three types.
struct Record {
    double value;
    long long exponent;  // Unbiased.
    int category;        // NaN, infinite, zero, subnormal or normal, from 0.
    int is_negative;
};

extern "C" __global__ void classify(Record *record) {
    const double size = fabs(record->value), least_normal = 0x1p-1022;
    record->exponent = (__double_as_longlong(record->value) >> 52 & 0x7ff) - 1023;
    record->category = isnan(size) ? 0 : isinf(size) ? 1 : size == 0 ? 2 : size < least_normal ? 3 : 4;
    record->is_negative = __double_as_longlong(record->value) < 0;
}
