// Both files of the bindings `coverage` define this type.
struct Span {
    int first;
    short step;
};
