// Prints what HdrHistogram makes of the samples that ../histogram.c draws.
import org.HdrHistogram.Histogram;

public class Reference {
    static long scramble(long bits) {
        bits = (bits + 1) * 0x9e3779b97f4a7c15L;
        bits = (bits ^ bits >>> 30) * 0xbf58476d1ce4e5b9L;
        bits = (bits ^ bits >>> 27) * 0x94d049bb133111ebL;
        return bits ^ bits >>> 31;
    }

    public static void main(String[] arguments) {
        long count = Long.parseLong(arguments[0]);
        Histogram histogram = new Histogram(Long.MAX_VALUE, 3);

        for (long i = 0; i < count; i++) {
            int bits = 9 + 2 * Math.min(Long.numberOfTrailingZeros(scramble(2 * i)), 15);
            histogram.recordValue(scramble(2 * i + 1) >>> (64 - bits));
        }
        histogram.outputPercentileDistribution(System.out, 5, 1000.0);
        for (double percent : new double[] {1, 50, 90, 99, 99.9, 99.99, 99.999, 100})
            System.out.printf("#[p%.3f = %d]%n", percent, histogram.getValueAtPercentile(percent));
    }
}
