#define TOY_DEPTH 99
