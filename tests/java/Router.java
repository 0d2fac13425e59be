import java.io.*;
import java.net.Socket;
import java.nio.charset.StandardCharsets;

/**
 * Stands in for a Spring service: for each id on stdin it writes a JDK-serialized key and value to the server at
 * BKDR(id) % N. The arguments are the database and the servers' ports on loopback.
 */
public class Router {
    public static void main(String[] arguments) throws IOException {
        Socket[] servers = new Socket[arguments.length - 1];
        for (int index = 0; index < servers.length; index++) {
            servers[index] = new Socket("127.0.0.1", Integer.parseInt(arguments[index + 1]));
            send(servers[index], "SELECT".getBytes(), arguments[0].getBytes());
        }
        BufferedReader ids = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String id; (id = ids.readLine()) != null; ) {
            send(servers[hash(id) % servers.length], "SET".getBytes(), serialize("cart:" + id), serialize("of " + id));
        }
    }

    static int hash(String id) {
        return id.chars().reduce(0, (hash, unit) -> hash * 131 + unit) & Integer.MAX_VALUE;
    }

    static byte[] serialize(String text) throws IOException {
        ByteArrayOutputStream bytes = new ByteArrayOutputStream();
        try (ObjectOutputStream objects = new ObjectOutputStream(bytes)) {
            objects.writeObject(text);
        }
        return bytes.toByteArray();
    }

    static void send(Socket server, byte[]... words) throws IOException {
        ByteArrayOutputStream command = new ByteArrayOutputStream();
        command.write(("*" + words.length + "\r\n").getBytes());
        for (byte[] word : words) {
            command.write(("$" + word.length + "\r\n").getBytes());
            command.write(word);
            command.write("\r\n".getBytes());
        }
        command.writeTo(server.getOutputStream());
        String reply = new String(server.getInputStream().readNBytes(5));
        if (!reply.equals("+OK\r\n")) throw new IOException("Redis answered " + reply);
    }
}
