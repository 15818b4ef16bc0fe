//! Different functions of one name have different rows, and one function keeps one.

use super::collect_all;
use crate::support::{Sandbox, Stacks};

#[track_caller]
fn assert_paths(stacks: &Stacks, program: &str, paths: &[&str]) {
    for path in paths {
        assert!(stacks.through(program).through(path).total() > 0, "no {path} in {program}:\n{stacks}");
    }
}

const SPIN: &str = "#include <time.h>
    #define SPIN for (clock_t end = clock() + 20000; clock() < end;) for (volatile int i = 0; i < 99999; i = i + 1);
    #define APART __attribute__((noinline))
    static APART void shared(void) { SPIN }\n";

#[test]
fn static_functions_go_by_their_file_unless_a_header_has_them() {
    let sandbox = Sandbox::new();
    sandbox.write("spin.h", SPIN);
    sandbox.write(
        "a.c",
        r#"#include "spin.h"
        static inline __attribute__((always_inline)) void helper(void) { SPIN }
        static APART void twin(void) { SPIN }
        static APART void alone(void) { SPIN }
        void (*volatile copy)(void) = helper;
        APART void inlines(void) { helper(); }
        APART void one(void) { copy(); shared(); twin(); alone(); }"#,
    );
    sandbox.write(
        "b.c",
        r#"#include "spin.h"
        static APART void helper(void) { SPIN }
        APART void twin(void) { SPIN }
        void one(void), inlines(void);
        int main(void) { one(); inlines(); helper(); shared(); twin(); }"#,
    );
    sandbox.sh("mkdir bin; flags='-O1 -g a.c b.c'; gcc $flags -o bin/gcc; clang -fuse-ld=lld $flags -o bin/clang");
    let stacks = collect_all(&sandbox);
    for program in ["gcc", "clang"] {
        assert_paths(&stacks, program, &["one;helper [a.c]", "inlines;helper [a.c]", "main;helper [b.c]"]);
        assert_paths(&stacks, program, &["one;twin [a.c]", "main;twin", "one;shared", "main;shared", "one;alone"]);
    }
}

#[test]
fn inlined_lambdas_are_numbered_and_contained_procedures_go_by_their_host() {
    let sandbox = Sandbox::new();
    sandbox.write("spin.h", SPIN);
    sandbox.write(
        "lambdas.cpp",
        r#"#include "spin.h"
        APART void early() { SPIN }
        APART void late() { SPIN }
        int main() {
            auto first = []() __attribute__((always_inline)) { early(); };
            { auto second = []() __attribute__((always_inline)) { late(); }; second(); }
            first();
        }"#,
    );
    let host = |name| {
        format!(
            "subroutine {name}()\ncall inner()\ncontains\nsubroutine inner()\ninteger, volatile :: i, sum
            do i = 1, 20000000\nsum = i\nend do\nend subroutine\nend subroutine\n"
        )
    };
    let main = "program p\nuse m\ncall one()\ncall two()\nend\n";
    sandbox.write("hosts.f90", format!("module m\ncontains\n{}{}end module\n{main}", host("one"), host("two")));
    sandbox.sh("mkdir bin; g++ -O1 -g lambdas.cpp -o bin/lambdas; gfortran -g hosts.f90 -o bin/hosts");
    let stacks = collect_all(&sandbox);
    assert_paths(&stacks, "lambdas", &["main::{lambda#1}::operator();early()", "main::{lambda#2}::operator();late()"]);
    assert_paths(&stacks, "hosts", &["m::one;m::one::inner", "m::two;m::two::inner"]);
}
