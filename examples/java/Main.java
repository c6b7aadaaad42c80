// A binding in Java 22 or later, whose destructor is Java code.
// Run it with `java --enable-native-access=ALL-UNNAMED Main.java`.

import static java.lang.foreign.ValueLayout.ADDRESS;
import static java.lang.foreign.ValueLayout.JAVA_INT;
import static java.lang.foreign.ValueLayout.JAVA_LONG;

import java.lang.foreign.*;
import java.lang.invoke.*;
import java.lang.ref.Cleaner;
import java.lang.ref.Reference;
import java.util.ArrayList;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicLong;

public class Main {
    static final int RELEASE_INLINE = 1, SHUTDOWN_ABANDON = 0;
    static final Linker LINKER = Linker.nativeLinker();
    static final SymbolLookup SYMBOLS =
        SymbolLookup.libraryLookup("libcukeep.so.1", Arena.global()).or(LINKER.defaultLookup());

    static MethodHandle bind(String name, FunctionDescriptor type) {
        return LINKER.downcallHandle(SYMBOLS.find(name).orElseThrow(), type);
    }

    static MethodHandle cukeep(String name, MemoryLayout... parameters) {
        return bind("cukeep_" + name, FunctionDescriptor.of(JAVA_INT, parameters));
    }

    static final MethodHandle
        RUNTIME_CREATE = cukeep("runtime_create", ADDRESS, JAVA_INT, ADDRESS),
        RUNTIME_SHUTDOWN = cukeep("runtime_shutdown", JAVA_LONG, JAVA_INT),
        ADOPT = cukeep("handle_adopt", JAVA_LONG, ADDRESS, ADDRESS, JAVA_INT, ADDRESS),
        NATIVE = cukeep("handle_native", JAVA_LONG, ADDRESS),
        DESTROY = cukeep("destroy", JAVA_LONG),
        DROP = cukeep("drop", JAVA_LONG),
        LAST_ERROR = bind("cukeep_last_error", FunctionDescriptor.of(ADDRESS)),
        MALLOC = bind("malloc", FunctionDescriptor.of(ADDRESS, JAVA_LONG)),
        FREE = bind("free", FunctionDescriptor.ofVoid(ADDRESS));

    static Object call(MethodHandle function, Object... arguments) {
        try {
            return function.invokeWithArguments(arguments);
        } catch (Throwable cause) {
            throw new AssertionError(cause); // C throws nothing, so the arguments were wrong
        }
    }

    static void check(MethodHandle function, Object... arguments) {
        if ((int) call(function, arguments) != 0) {
            var message = (MemorySegment) call(LAST_ERROR);
            throw new IllegalStateException(message.reinterpret(Long.MAX_VALUE).getString(0));
        }
    }

    static final AtomicInteger freed = new AtomicInteger();

    static void destructor(MemorySegment pointer) {
        call(FREE, pointer);
        freed.incrementAndGet();
    }

    static final Cleaner CLEANER = Cleaner.create();
    static final MemorySegment DESTRUCTOR;
    static final long RUNTIME;

    static {
        try (Arena arena = Arena.ofConfined()) {
            var type = FunctionDescriptor.ofVoid(ADDRESS);
            var method = MethodHandles.lookup().findStatic(Main.class, "destructor", type.toMethodType());
            DESTRUCTOR = LINKER.upcallStub(method, type, Arena.global());
            var out = arena.allocate(JAVA_LONG);
            check(RUNTIME_CREATE, arena.allocateFrom("java"), 0, out);
            RUNTIME = out.get(JAVA_LONG, 0);
        } catch (ReflectiveOperationException cause) {
            throw new AssertionError(cause);
        }
        // The JVM stops Java code before C's exit handlers run, so end the destructors while they can still return.
        Runtime.getRuntime().addShutdownHook(new Thread(() -> check(RUNTIME_SHUTDOWN, RUNTIME, SHUTDOWN_ABANDON)));
    }

    static final class Session implements AutoCloseable {
        private final AtomicLong id;

        Session() {
            var pointer = call(MALLOC, 4L);
            try (Arena arena = Arena.ofConfined()) {
                var out = arena.allocate(JAVA_LONG);
                check(ADOPT, RUNTIME, pointer, DESTRUCTOR, RELEASE_INLINE, out);
                id = new AtomicLong(out.get(JAVA_LONG, 0));
            } catch (IllegalStateException refusal) {
                call(FREE, pointer); // it is still ours
                throw refusal;
            }
            var owned = id; // the action must not refer to `this`
            CLEANER.register(this, () -> call(DROP, owned.getAndSet(0)));
        }

        synchronized void set(int value) {
            try (Arena arena = Arena.ofConfined()) {
                var out = arena.allocate(ADDRESS);
                check(NATIVE, id.get(), out);
                out.get(ADDRESS, 0).reinterpret(4).set(JAVA_INT, 0, value);
            } finally {
                Reference.reachabilityFence(this);
            }
        }

        @Override
        public synchronized void close() {
            check(DESTROY, id.getAndSet(0));
        }
    }

    static final ArrayList<Session> kept = new ArrayList<>();

    public static void main(String[] arguments) throws InterruptedException {
        for (int i = 0; i < 10_000; i++) {
            new Session().set(i);
        }
        while (freed.get() < 10_000) {
            System.gc();
            Thread.sleep(10);
        }
        System.out.println("the collector freed " + freed + " sessions");

        var closed = new Session();
        closed.close();
        try {
            closed.set(1);
        } catch (IllegalStateException refusal) {
            System.out.println(refusal.getMessage());
        }

        // It exits with live sessions, and with the cleaner at work on others.
        for (int i = 0; i < 10_000; i++) {
            kept.add(new Session());
        }
        kept.subList(1, kept.size()).clear();
        System.gc();
    }
}
